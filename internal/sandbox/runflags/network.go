package runflags

import (
	"errors"
	"fmt"
	"strings"

	"github.com/docker/cli/opts"
	"github.com/docker/go-connections/nat"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

const maxPorts = 1024

func (p *parser) setNetwork(text string) error {
	name, err := word(strings.TrimPrefix(text, "name="))
	switch {
	case err != nil:
		return err
	case strings.ContainsAny(name, ",= \t") && !strings.HasPrefix(name, "pasta:") && !strings.HasPrefix(name, "slirp4netns:"):
		return errors.New("hutch takes a network's name alone, without options")
	case p.network != "" && p.network != name:
		return fmt.Errorf("a sandbox has one network; choose %q or %q", p.network, name)
	}
	p.network, p.spec.Network = name, name
	return nil
}

func (p *parser) publish(text string) error {
	mappings, err := nat.ParsePortSpec(text)
	if err != nil {
		return fmt.Errorf("%w; write something like 127.0.0.1:8080:80", err)
	}
	if len(p.spec.Ports)+len(mappings) > maxPorts {
		return fmt.Errorf("at most %d ports can be published; use hutch forward for the others", maxPorts)
	}
	for _, m := range mappings {
		if m.Port.Int() == 0 {
			return errors.New("the container's port cannot be 0")
		}
		p.spec.Ports = append(p.spec.Ports, engine.Port{
			HostIP: m.Binding.HostIP, HostPort: m.Binding.HostPort,
			Container: uint16(m.Port.Int()), Protocol: m.Port.Proto(),
		})
	}
	return nil
}

func (p *parser) setSysctl(text string) error {
	key, value, _ := strings.Cut(text, "=")
	if _, err := opts.ValidateSysctl(text); err != nil {
		return fmt.Errorf("%s cannot be set for one container; write something like net.core.somaxconn=1024", quoteName(key))
	}
	put(&p.spec.Sysctls, key, value)
	return nil
}
