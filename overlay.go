package hutch

import (
	"context"
	"maps"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// overlay returns the variables that go with one command and are never stored:
// the stand-in tokens, the forwarded values as they are now, and its own.
func (s *Sandbox) overlay(ctx context.Context, box *sandbox.Box, own map[string]string) (set map[string]wire.Text, unset []string, err error) {
	vars, unset, err := s.config.forwarded(s.manager.EnvFile)
	if err != nil {
		return nil, nil, err
	}
	stated := box.Record.Env()
	if box.Record.Proxied() {
		tokens, err := s.renewEgress(ctx, box, vars, own)
		if err != nil {
			return nil, nil, err
		}
		// A collision has been refused by now, unless the user's value is to win.
		for name, token := range tokens {
			_, isStated := stated[name]
			if _, isForwarded := vars[name]; !isStated && !isForwarded {
				vars[name] = token
			}
		}
	}
	maps.Copy(vars, own)
	if options, ok := vars["NODE_OPTIONS"]; ok && box.Record.Proxied() {
		vars["NODE_OPTIONS"] = sandbox.NodeOptions(options)
	}
	set = make(map[string]wire.Text, len(vars))
	for name, value := range vars {
		set[name] = wire.Text(value)
	}
	// With no value to forward, the sandbox's own shows again.
	return set, slices.DeleteFunc(unset, box.Record.Sets), nil
}

// forwarded reads the host's variables that c names.
func (c *Config) forwarded(envFile string) (set map[string]string, unset []string, err error) {
	if len(c.ForwardEnv)+len(c.PassthroughEnv) == 0 {
		return map[string]string{}, nil, nil
	}
	env, err := hostenv.Load(envFile)
	if err != nil {
		return nil, nil, err
	}
	set, unset = env.Forward(c.ForwardEnv, c.PassthroughEnv)
	return set, unset, nil
}

// renewEgress reads the rules and keys afresh, checks the variables bound for a
// command against them, and returns the tokens.
func (s *Sandbox) renewEgress(ctx context.Context, box *sandbox.Box, forwarded, own map[string]string) (map[string]string, error) {
	grant, notices, err := s.manager.Grant(s.manager.Latest(box.Record))
	if err != nil {
		return nil, err
	}
	for source, vars := range map[string]map[string]string{sandbox.ForwardedSource: forwarded, "the command's env": own} {
		more, err := grant.Screen(source, vars)
		if err != nil {
			return nil, err
		}
		notices = append(notices, more...)
	}
	s.notifyOnce(notices)
	return grant.Tokens(), box.Renew(ctx, grant)
}
