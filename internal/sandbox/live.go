package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/project"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// liveRepositoryName is the name of the place that holds a live project's own repository.
const liveRepositoryName = "project-git"

func (r *Record) isLive() bool { return r.Settings.Project == spec.ProjectLive }

// coverProject adds the mounts that keep a live project's sandbox from the user's repositories.
func (m *Manager) coverProject(ctx context.Context, r *Record, a *attempt) error {
	if a.facts.Remote {
		return errors.New("project: the engine is on another machine, and cannot see a live project; use copy")
	} else if a.plan.HostDirMount != project.Workspace {
		return fmt.Errorf("a live project is mounted at %s alone, and a volume is in its way; remove that volume", project.Workspace)
	}
	p := m.project(r)
	p.Notify = func(text string) { a.notices = append(a.notices, text) }
	// What the sandbox has planted must not be taken for the user's, and covered.
	if r.HostDirMount != "" && r.ProjectPath != "" && m.hadLive(p) {
		if err := p.Sweep(ctx); err != nil {
			return err
		}
	}
	gitDir, covers, err := p.Covers(ctx)
	if err != nil {
		return err
	}
	var mounts []engine.Mount
	if gitDir != "" {
		own := engine.Mount{Kind: engine.Tmpfs, Target: gitDir, Options: []string{"exec", "nosuid", "size=10g", "mode=1777"}}
		if r.inDirs() {
			own = engine.Mount{Kind: engine.Bind, Target: gitDir, Source: filepath.Join(r.Settings.PersistDir, liveRepositoryName)}
		} else if r.Persistent() {
			own = engine.Mount{Kind: engine.Volume, Target: gitDir, Source: m.volumePrefix(r.Generation) + "-" + liveRepositoryName}
		}
		if own.Kind == engine.Bind && a.facts.SELinux {
			own.Options = []string{"z"}
		}
		mounts, a.plan.Own = append(mounts, own), append(a.plan.Own, own)
	}
	for _, cover := range covers {
		mounts = append(mounts, engine.Mount{Kind: engine.Bind, Source: cover.Source, Target: cover.Target, ReadOnly: cover.ReadOnly})
	}
	for _, mount := range mounts {
		if slices.Contains(targets(a.plan.Spec.Mounts), mount.Target) {
			return fmt.Errorf("a live project needs a mount of its own at %s, where a volume is; remove that volume, or use copy", mount.Target)
		}
	}
	a.plan.Spec.Mounts = append(a.plan.Spec.Mounts, mounts...)
	return nil
}

// hadLive reports whether the sandbox's last container had the same live project.
func (m *Manager) hadLive(p *project.Project) bool {
	note, err := project.ReadNote(p.NoteFile)
	return err == nil && note != nil && note.Live && note.Dir == p.Dir
}

// checkProjectSources keeps a container from starting with mounts that would lead out of its live project.
func (m *Manager) checkProjectSources(c *engine.Container, r *Record) (err error) {
	if r.isLive() {
		for _, mount := range c.Mounts {
			err = errors.Join(err, m.project(r).CheckSource(mount.Source))
		}
	}
	return err
}

// notInHostDir lists the mounts under the host's directory that show other files than that directory's.
func (r *Record) notInHostDir() []wire.Text {
	return slices.DeleteFunc(r.inner(r.HostDirMount), func(name wire.Text) bool {
		return r.isLive() && project.IsPin(path.Join(r.HostDirMount, string(name)), r.Mounts)
	})
}

// A liveWatch is what a handle keeps in order to look after a live project.
type liveWatch struct {
	started  sync.Once
	watching sync.WaitGroup

	mu sync.Mutex // is held while the project follows or is checked, and guards what follows
	// These are the project's HostMoved when it last followed, and when its hooks were last found covered.
	seen, checked string
}

// watchInterval is the least time between two looks at a live project. A large one
// gets longer, so that the looks take a fiftieth of the time.
const watchInterval = 2 * time.Second

// watchLive looks after a live project until the handle is closed. Jobs and shells
// work on while no call is made.
func (h *Handle) watchLive(ctx context.Context, conn *Conn) {
	h.live.mu.Lock()
	h.live.seen, h.live.checked = "", ""
	h.live.mu.Unlock()
	h.FollowProject(ctx, conn)
	h.live.started.Do(func() {
		h.live.watching.Go(func() {
			for wait := watchInterval; sleep(h.life, wait) == nil; {
				began := time.Now()
				h.SweepProject()
				wait = max(watchInterval, 50*time.Since(began))
				// A request at every look would keep an idle sandbox from stopping.
				if conn := h.Conn(); conn != nil && conn.Link.Alive() && h.hostHasMoved(conn) {
					if err := h.PrepareProject(h.life, conn); errors.Is(err, project.ErrUncovered) {
						h.notifyOnce([]string{err.Error()})
					}
				}
			}
		})
	})
}

func (h *Handle) hostHasMoved(conn *Conn) bool {
	h.live.mu.Lock()
	defer h.live.mu.Unlock()
	return conn.Record.isLive() && h.projectOn(conn).HostMoved() != h.live.seen
}

// PrepareProject readies a live project for a command or a write. It refuses if the sandbox
// could then tell the user's git what to run.
func (h *Handle) PrepareProject(ctx context.Context, conn *Conn) error {
	if !conn.Record.isLive() {
		return nil
	}
	h.FollowProject(ctx, conn)
	h.live.mu.Lock()
	defer h.live.mu.Unlock()
	p := h.projectOn(conn)
	err := p.CheckMounts(ctx)
	if now := p.HostMoved(); err == nil && now != h.live.checked {
		if err = p.CheckHooks(ctx); err == nil {
			h.live.checked = now
		}
	}
	if errors.Is(err, project.ErrUncovered) {
		return hint.With(err, hint.Recreate)
	}
	return err
}

// FollowProject gives a live project the commits that the user has made since it last followed.
func (h *Handle) FollowProject(ctx context.Context, conn *Conn) {
	if !conn.Record.isLive() {
		return
	}
	h.live.mu.Lock()
	defer h.live.mu.Unlock()
	p := h.projectOn(conn)
	now := p.HostMoved()
	if now == h.live.seen {
		return
	}
	if err := p.Follow(ctx); err == nil {
		h.live.seen = now
	} else if ctx.Err() == nil && conn.Link.Alive() {
		h.live.seen = now
		p.Notify("the sandbox's repository could not follow yours: " + err.Error())
	}
}

// SweepProject disables the repositories that the sandbox has planted in a live project.
// It is not cancelled, because a cancelled command may have planted one too.
func (h *Handle) SweepProject() {
	if conn := h.Conn(); conn != nil && conn.Record.isLive() {
		p := h.projectOn(conn)
		if err := p.Sweep(context.Background()); err != nil {
			p.Notify("the project could not be searched for repositories of the sandbox's: " + err.Error())
		}
	}
}
