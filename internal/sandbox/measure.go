package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
)

// Measure asks the guest of a running sandbox what holds there. It starts nothing, and
// does not put off an idle timeout.
func (m *Manager) Measure(ctx context.Context) (*wire.Measures, error) {
	e, err := m.Inspect(ctx)
	if err != nil {
		return nil, err
	} else if e.State != engine.Running {
		return nil, errNotRunning
	}
	l, err := link.Dial(ctx, m.Engine, e.ID)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	measures, err := measure(ctx, l, slices.DeleteFunc(slices.Clone(e.Record.Mounts), inGuestRoot))
	if err == nil && !sharesKernel(e.Runtime) {
		measures.Limits = nil
	}
	return measures, err
}

// Measure is the manager's method of that name.
func (h *Handle) Measure(ctx context.Context) (*wire.Measures, error) { return h.manager.Measure(ctx) }

// sharesKernel reports whether a runtime's containers see the cgroup that limits them.
// One with a kernel of its own, such as gVisor or Kata, shows that kernel's.
func sharesKernel(runtime string) bool {
	return runtime == "" || slices.Contains([]string{"runc", "crun", "youki", "nvidia", "io.containerd.runc.v2"}, path.Base(runtime))
}

func measure(ctx context.Context, l *link.Link, mounts []string) (*wire.Measures, error) {
	reply, err := l.Call(ctx, wire.Request{Op: wire.OpMeasure, Paths: wire.Texts(mounts)})
	if err != nil {
		return nil, err
	} else if reply.Measures == nil {
		return nil, errors.New("the guest has measured nothing")
	}
	return reply.Measures, nil
}

// checkAccess finds out whether a new container's user can work in the host's directories
// that hutch has mounted. One that cannot even be read is an error.
func checkAccess(ctx context.Context, conn *Conn, a *attempt) (notices []string, err error) {
	r := conn.Record
	mounts := slices.DeleteFunc(slices.Clone(a.plan.Spec.Mounts), func(m engine.Mount) bool {
		own := a.facts.Remapped && m.Kind == engine.Bind && m.Target == "/workspace" && slices.Contains(r.Own, m.Target)
		return !own && m.Target != r.HostDirMount
	})
	if len(mounts) == 0 {
		return nil, nil
	}
	measures, err := measure(ctx, conn.Link, targets(mounts))
	if err != nil || len(measures.Mounts) != len(mounts) {
		return nil, ctx.Err() // an older guest cannot tell
	}
	for i, m := range mounts {
		switch access, remedy := measures.Mounts[i], accessRemedy(m, r, a.facts); {
		case access.CannotRead != "" && a.facts.SELinux:
			return nil, fmt.Errorf("the sandbox cannot read %s (%s); %s", m.Source, wire.Printable(access.CannotRead), remedy)
		case access.CannotWrite != "" && !m.ReadOnly:
			notices = append(notices, fmt.Sprintf("the sandbox cannot write to %s (%s); %s", m.Source, wire.Printable(access.CannotWrite), remedy))
		}
	}
	return notices, nil
}

func accessRemedy(m engine.Mount, r *Record, facts engine.Facts) string {
	switch {
	case facts.SELinux:
		return fmt.Sprintf("SELinux keeps containers out of it until it has their label, which the volume %q gives it", m.Source+":"+m.Target+":z")
	case facts.Remapped:
		return "the engine's userns-remap makes its root a stranger to your files, so copy them in, or put --userns=host in extra_args"
	case r.User != "" && r.User != "0:0":
		return fmt.Sprintf("commands run as %s, so set host_user to run them as you, or put --user=root in extra_args", r.User)
	}
	return "see that the directory and its file system are writable"
}
