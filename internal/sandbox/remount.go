package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
)

// lateMounts tells of read-only mounts whose sources have come since the
// container was made. No engine can add one, and the sandbox's processes are too
// high a price to pay unasked.
func (m *Manager) lateMounts(ctx context.Context, r *Record, want Want) []string {
	now := *r
	now.Defaults = want.Defaults.over(r.Defaults)
	late := now.effective().Late(r.Mounts, m.host)
	if late == nil || !m.local(ctx) {
		return nil
	}
	return []string{"not mounted, because the container is older: " + strings.Join(late, ", ") + "; pass --recreate to make a new one (/root and /workspace are kept)"}
}

// local reports whether the host's paths mean anything to the engine.
func (m *Manager) local(ctx context.Context) bool {
	facts, err := m.Engine.Facts(ctx)
	return err == nil && !facts.Remote
}

// lostMounts lists the binds of a stopped container whose sources have gone,
// which keeps it from starting.
func (m *Manager) lostMounts(ctx context.Context, c *engine.Container) (lost []engine.Mount) {
	for _, mount := range c.Mounts {
		if _, err := os.Stat(mount.Source); mount.Kind == engine.Bind && errors.Is(err, fs.ErrNotExist) {
			lost = append(lost, mount)
		}
	}
	if lost == nil || alive(c) || !m.local(ctx) {
		return nil
	}
	return lost
}

// remount moves a stopped container's layer to a new one, without the lost
// mounts. Only credential files and read-only directories can be done without.
func (m *Manager) remount(ctx context.Context, c *engine.Container, r *Record, lost []engine.Mount) (*Conn, error) {
	optional := r.effective().ReadOnlyTargets()
	if i := slices.IndexFunc(lost, func(m engine.Mount) bool { return !slices.Contains(optional, m.Target) }); i >= 0 {
		return nil, hint.With(fmt.Errorf("cannot start the sandbox again, because %s, which it mounts at %s, has gone; put that back, or recreate the container",
			lost[i].Source, lost[i].Target), hint.Recreate)
	}
	d, err := m.draftOfLayer(ctx, c)
	if err != nil {
		return nil, hint.With(fmt.Errorf("cannot start the sandbox again without %s: %w; put that back, or recreate the container", lost[0].Source, err), hint.Recreate)
	}
	defer d.discard(ctx)
	next := *r
	next.Layer, next.LayerHas = d.Layer, r.uncovered()
	conn, err := m.replace(ctx, c, r, &next)
	if err == nil {
		conn.Notices = slices.Insert(conn.Notices, 0, "the sandbox had stopped and was started again: its processes and jobs are gone, and so are the files that it had in memory; sessions and other files are as they were")
	}
	return conn, err
}
