package sandbox

import (
	"context"
	"maps"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
)

// CommandEnv returns the variables that go with one command and are never stored:
// the stand-in tokens, the forwarded values as they are now, and its own.
func (h *Handle) CommandEnv(ctx context.Context, conn *Conn, own map[string]string) (set map[string]wire.Text, unset []string, err error) {
	vars, unset, err := h.manager.forwarded()
	if err != nil {
		return nil, nil, err
	}
	stated := conn.Record.Env()
	if conn.Record.Proxied() {
		tokens, err := h.renewEgress(ctx, conn, vars, own)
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
	if options, ok := vars["NODE_OPTIONS"]; ok && conn.Record.Proxied() {
		vars["NODE_OPTIONS"] = proxyNodeOptions(options)
	}
	set = make(map[string]wire.Text, len(vars))
	for name, value := range vars {
		set[name] = wire.Text(value)
	}
	// With no value to forward, the sandbox's own shows again.
	return set, slices.DeleteFunc(unset, conn.Record.sets), nil
}

// forwarded reads the host's variables that the config names.
func (m *Manager) forwarded() (set map[string]string, unset []string, err error) {
	c := &m.config
	if len(c.ForwardEnv)+len(c.PassthroughEnv) == 0 {
		return map[string]string{}, nil, nil
	}
	env, err := hostenv.Load(c.EnvFile)
	if err != nil {
		return nil, nil, err
	}
	set, unset = env.Forward(c.ForwardEnv, c.PassthroughEnv)
	return set, unset, nil
}

// renewEgress reads the rules and keys afresh, checks the variables bound for a
// command against them, and returns the tokens.
func (h *Handle) renewEgress(ctx context.Context, conn *Conn, forwarded, own map[string]string) (map[string]string, error) {
	r, err := h.manager.latest(conn)
	if err != nil {
		return nil, err
	}
	grant, notices, err := h.manager.grant(r)
	if err != nil {
		return nil, err
	}
	for source, vars := range map[string]map[string]string{forwardedSource: forwarded, "the command's env": own} {
		more, err := grant.Screen(source, vars)
		if err != nil {
			return nil, err
		}
		notices = append(notices, more...)
	}
	h.notifyOnce(notices)
	return grant.Tokens(), conn.renew(ctx, grant)
}
