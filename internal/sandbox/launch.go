package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// adopt notes a plan's outcome in the record, and completes the plan's spec.
func (m *Manager) adopt(r *Record, plan *spec.Plan) {
	s := &plan.Spec
	s.Mounts = append(s.Mounts, engine.Mount{Kind: engine.Tmpfs, Target: wire.RunDir, Options: []string{"noexec", "nosuid", "size=256m", "mode=1777"}})
	s.Image = cmp.Or(r.Layer, s.Image)
	s.Entrypoint, s.Cmd = []string{wire.Program}, []string{"serve"}
	if plan.Supervised {
		s.Entrypoint, s.Cmd = r.Image.Entrypoint, []string{wire.Program, "serve"}
	}
	r.Version, r.Instance, r.Name = recordVersion, newID(), m.Identity.Name
	r.User, r.Supervised, r.HostDirMount = plan.User, plan.Supervised, plan.HostDirMount
	r.Own, r.Mounts, r.ExtraEnv = targets(plan.Own), targets(s.Mounts), map[string]string{}
	for _, entry := range s.Env {
		name, value, _ := strings.Cut(entry, "=")
		if own, stated := r.Settings.Env[name]; !stated || own != value {
			r.ExtraEnv[name] = value
		}
	}
	labels := m.labels(r)
	maps.Insert(labels, maps.All(s.Labels))
	s.Labels = labels
}

func targets(mounts []engine.Mount) (all []string) {
	for _, m := range mounts {
		all = append(all, m.Target)
	}
	return all
}

func (r *Record) mounted(target string) bool { return slices.Contains(r.Mounts, target) }

// launch is one attempt at a plan.
func (m *Manager) launch(ctx context.Context, r *Record, plan *spec.Plan, facts engine.Facts, prepare func(*Conn) error) (_ *Conn, err error) {
	m.adopt(r, plan)
	if _, _, err := m.grant(r); err != nil {
		return nil, err // the extra args' variables are known now
	}
	// A missing guest is found before a container is made, if the image's CPU is known.
	if _, known := m.Engine.(engine.Images); known {
		if _, err := m.guests.Get(ctx, r.Image.Arch); err != nil {
			return nil, err
		}
	}
	var made []string
	defer func() {
		for _, dir := range slices.Backward(made) {
			if err != nil {
				os.Remove(dir)
			}
		}
	}()
	if r.Persistent() && !r.NamedVolumes {
		if made, err = makeOwnDirs(r.Settings.PersistDir, plan.Own); err != nil {
			return nil, fmt.Errorf("cannot make the sandbox's directories: %w", err)
		}
	}

	id, err := m.Engine.Create(ctx, plan.Spec)
	if errors.Is(err, engine.ErrConflict) {
		return nil, fmt.Errorf("%w: %v", errAgain, err)
	}
	var conn *Conn
	defer func() {
		if err != nil {
			if conn != nil {
				conn.Link.Close()
			}
			ctx, cancel := detached(ctx)
			defer cancel()
			m.Engine.Remove(ctx, cmp.Or(id, plan.Spec.Name), true)
		}
	}()
	if err != nil {
		return nil, fmt.Errorf("cannot create the container: %w", err)
	}
	notices, err := m.firstStart(ctx, id, r)
	if err != nil {
		return nil, err
	}
	if conn, err = m.attach(ctx, id, r); err != nil {
		return nil, m.explainFailure(ctx, id, r, err)
	}
	conn.Notices = append(notices, conn.Notices...)
	if err := checkMounts(ctx, conn, plan, facts); err != nil {
		return nil, err
	}
	if prepare != nil {
		if err := prepare(conn); err != nil {
			return nil, err
		}
	}
	if r.Persistent() && r.NamedVolumes {
		if err := home.WriteFile(m.volumesMarker(), nil); err != nil {
			return nil, err
		}
	}
	if err := m.store().Save(ctx, id, r); err != nil {
		return nil, err
	}
	return conn, nil
}

func (m *Manager) firstStart(ctx context.Context, id string, r *Record) (notices []string, err error) {
	if booter, ok := m.Engine.(engine.Booter); ok {
		return m.bootAndInstall(ctx, booter, id, r)
	}
	if err := m.install(ctx, id, r, false); err != nil {
		return nil, err
	}
	if err := m.Engine.Start(ctx, id); err != nil {
		return nil, m.withRemedy(ctx, r, fmt.Errorf("cannot start the container: %w", err))
	}
	return nil, nil
}
