package runflags

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/docker/cli/opts"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// capability returns the usual spelling of a capability's name.
func capability(name string) string {
	return strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "CAP_")
}

// parseCapabilities takes one name or, as Podman does, several between commas.
func parseCapabilities(text string) ([]string, error) {
	names := strings.Split(text, ",")
	for i, name := range names {
		names[i] = capability(name)
		if names[i] == "" || strings.ContainsFunc(names[i], func(r rune) bool { return !isLetter(r) && r != '_' }) {
			return nil, fmt.Errorf("%s is not a capability; write something like SYS_PTRACE", quoteName(name))
		}
	}
	return names, nil
}

func (p *parser) addCapability(text string) error {
	names, err := parseCapabilities(text)
	for _, name := range names {
		p.added = append(p.added, name)
		p.spec.CapAdd = append(without(p.spec.CapAdd, name), name)
		p.spec.CapDrop = without(p.spec.CapDrop, name)
	}
	return err
}

// dropCapability also takes back what the spec added, since to an engine an
// addition beats a drop. Among the flags themselves it still does.
func (p *parser) dropCapability(text string) error {
	names, err := parseCapabilities(text)
	for _, name := range names {
		if slices.Contains(p.added, name) {
			continue
		}
		p.spec.CapDrop = append(without(p.spec.CapDrop, name), name)
		p.spec.CapAdd = slices.DeleteFunc(p.spec.CapAdd, func(added string) bool {
			return (name == "ALL" || name == capability(added)) && !slices.Contains(p.added, capability(added))
		})
	}
	return err
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(names, func(other string) bool { return capability(other) == name })
}

// splitSecurity reads KEY=VALUE, or the older KEY:VALUE.
func splitSecurity(option string) (key, value string) {
	if i := strings.IndexAny(option, "=:"); i >= 0 {
		return option[:i], option[i+1:]
	}
	if option == "disable" {
		return "label", "disable"
	}
	return option, ""
}

func (p *parser) setSecurity(text string) error {
	key, value := splitSecurity(text)
	option := key + "=" + value
	switch {
	case key == "no-new-privileges":
		on := true
		if text != key {
			var err error
			if on, err = parseBool(value); err != nil {
				return err
			}
		}
		if option = key; !on {
			option += "=false"
		}
	case !slices.Contains([]string{"seccomp", "apparmor", "label", "systempaths"}, key):
		return fmt.Errorf("%s is not one of no-new-privileges, seccomp, apparmor, label and systempaths", quoteName(key))
	case value == "":
		return fmt.Errorf("%s needs a value", key)
	case key == "systempaths" && value != "unconfined":
		return errors.New("systempaths can only be unconfined")
	case key == "seccomp" && value != "unconfined" && value != "builtin":
		data, err := p.readFile(value)
		if err != nil {
			return fmt.Errorf("cannot read the seccomp profile: %w", err)
		}
		var profile bytes.Buffer
		if json.Compact(&profile, data) != nil || profile.Bytes()[0] != '{' {
			return fmt.Errorf("the seccomp profile %s is not a JSON object", value)
		}
		option = "seccomp=" + profile.String()
		p.spec.SeccompFile, _ = p.host.path(value)
	}
	p.spec.SecurityOpt = slices.DeleteFunc(p.spec.SecurityOpt, func(old string) bool {
		oldKey, _ := splitSecurity(old)
		return old == option || oldKey == key && key != "label" // a label is given in several parts
	})
	p.spec.SecurityOpt = append(p.spec.SecurityOpt, option)
	return nil
}

func parseGPUs(text string) (engine.GPURequest, error) {
	var gpus opts.GpuOpts
	if err := gpus.Set(text); err != nil {
		return engine.GPURequest{}, fmt.Errorf("%w; write all, a number, or device=ID", err)
	}
	r := gpus.Value()[0]
	if len(r.Options) == 0 {
		r.Options = nil
	}
	return engine.GPURequest{Driver: r.Driver, Count: r.Count, IDs: r.DeviceIDs, Capabilities: r.Capabilities[0], Options: r.Options}, nil
}

// parseDevice reads SOURCE[:TARGET][:PERMISSIONS], or a CDI name.
func parseDevice(text string) (engine.Device, error) {
	if kind, name, _ := strings.Cut(text, "="); name != "" && strings.Index(kind, "/") > 0 {
		return engine.Device{Source: text}, nil
	}
	fields := strings.Split(text, ":")
	d := engine.Device{Source: fields[0], Permissions: "rwm"}
	if last := fields[len(fields)-1]; len(fields) > 1 && last != "" && strings.Trim(last, "rwm") == "" {
		d.Permissions, fields = last, fields[:len(fields)-1]
	}
	d.Target = fields[len(fields)-1]
	if len(fields) > 2 || !path.IsAbs(d.Source) || !path.IsAbs(d.Target) {
		return d, fmt.Errorf("%s is not a device; write something like /dev/fuse or /dev/sda:/dev/xvda:r", quoteName(text))
	}
	return d, nil
}
