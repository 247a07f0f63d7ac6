package sandbox

import (
	"bytes"
	"context"
	"maps"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
)

// attachTimeout is for a guest that is there and silent. It covers an image's
// slow init, on a busy machine.
const attachTimeout = 2 * time.Minute

// attach connects to a running container, and gives its guest the settings.
func (m *Manager) attach(ctx context.Context, id string, r *Record) (*Box, error) {
	grant, notices, err := m.Grant(r)
	if link.IsVisit(ctx) {
		notices = nil
	} else if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, attachTimeout)
	defer cancel()
	carrier := m.Carrier
	if m.Throwaway != "" {
		carrier = nil // the stream is what ties it to its owner
	}
	l, err := carrier.Dial(ctx, m.Engine, id, grant)
	if err != nil {
		return nil, err
	}
	box := &Box{Container: id, Record: r, Link: l, Notices: notices}
	if err := box.hello(ctx, grant); err != nil {
		l.Close()
		return nil, err
	}
	return box, nil
}

func (b *Box) hello(ctx context.Context, grant *egress.Grant) error {
	settings := b.Record.guestSettings()
	req := wire.Request{Op: wire.OpHello, Settings: &settings, Egress: grant != nil}
	if grant != nil {
		settings.Trust = grant.Trust()
	} else if b.Record.Proxied() {
		req.Settings = nil // a visitor without the keys must not take the CA away
	}
	_, err := b.Link.Call(ctx, req)
	if err == nil {
		b.trust = settings.Trust
	}
	return err
}

// Renew puts a newer grant in force.
func (b *Box) Renew(ctx context.Context, grant *egress.Grant) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.Link.Grant(grant); err != nil || bytes.Equal(grant.Trust(), b.trust) {
		return err
	}
	return b.hello(ctx, grant)
}

// EgressSandbox is the sandbox as the egress state knows it.
func (m *Manager) EgressSandbox() egress.Sandbox {
	return egress.Sandbox{ID: m.ID(), Name: m.Identity.Name}
}

// Grant reads the keys and checks the sandbox's variables against them. It is
// nil for a sandbox that has no proxy.
func (m *Manager) Grant(r *Record) (*egress.Grant, []string, error) {
	if !r.Proxied() {
		return nil, nil, nil
	}
	env, err := hostenv.Load(m.EnvFile)
	if err != nil {
		return nil, nil, err
	}
	grant, notices, err := egress.Prepare(m.Dirs.Egress(), m.EgressSandbox(), r.Rules, env.Get)
	if err != nil {
		return nil, nil, err
	}
	for source, vars := range map[string]map[string]string{"env": r.Settings.Env, "extra_args": r.ExtraEnv} {
		more, err := grant.Screen(source, vars)
		if err != nil {
			return nil, nil, err
		}
		notices = append(notices, more...)
	}
	return grant, notices, nil
}

// ForwardedSource is what errors call the forwarded variables.
const ForwardedSource = "forward_env or passthrough_env"

// checkEgress finds what would keep a new container from being used.
func (m *Manager) checkEgress(r *Record) error {
	if r.Proxied() && m.Throwaway != "" {
		if err := home.WriteFile(m.tokensNote(), nil); err != nil {
			return err
		}
	}
	grant, _, err := m.Grant(r)
	if grant != nil {
		_, err = grant.Screen(ForwardedSource, m.Forwarded)
	}
	return err
}

// Env is the variables that the user has given the sandbox.
func (r *Record) Env() map[string]string {
	env := map[string]string{}
	maps.Copy(env, r.Settings.Env)
	maps.Copy(env, r.ExtraEnv)
	return env
}

// Sets reports whether the sandbox gives a variable a value of its own.
func (r *Record) Sets(name string) bool {
	_, set := r.guestSettings().Env[name]
	return set
}

// NodeOptions adds what Node needs behind the proxy to a user's NODE_OPTIONS.
func NodeOptions(own string) string {
	return egress.Env(wire.ProxyAddr, wire.Bundle, own)["NODE_OPTIONS"]
}

func (r *Record) guestSettings() wire.Settings {
	env := r.Env()
	if r.Proxied() {
		nodeOptions, stated := env["NODE_OPTIONS"]
		for _, entry := range r.Image.Env {
			if value, ok := strings.CutPrefix(entry, "NODE_OPTIONS="); ok && !stated {
				nodeOptions = value
			}
		}
		delete(env, "NODE_OPTIONS")
		// Where the user's collide with these, Screen has let them win.
		own := env
		env = egress.Env(wire.ProxyAddr, wire.Bundle, nodeOptions)
		env["APT_CONFIG"] = wire.AptConf
		maps.Copy(env, own)
	}
	s := wire.Settings{Env: map[string]wire.Text{}, Workdir: wire.Text(r.Workdir()), IdleTimeout: max(r.Settings.IdleTimeout, 0)}
	for name, value := range env {
		s.Env[name] = wire.Text(value)
	}
	return s
}
