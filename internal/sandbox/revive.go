package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
)

// abandoned reports whether a container that was never started stays that way.
// The lock does not keep out a process on another machine.
func (m *Manager) abandoned(ctx context.Context, c *engine.Container) bool {
	if time.Since(c.Created) < 5*time.Second && sleep(ctx, 2*time.Second) == nil {
		now, err := m.Engine.Find(ctx, c.ID)
		return err != nil || now.State == engine.Created
	}
	return true
}

// revive attaches to a container, whatever state it is in.
func (m *Manager) revive(ctx context.Context, c *engine.Container, r *Record) (conn *Conn, err error) {
	notices := m.restartNotices(c, r)
	err = m.enter(ctx, c, r, func() (err error) {
		if conn, err = m.attach(ctx, c.ID, r, false); err == nil {
			conn.Notices = append(notices, conn.Notices...)
		}
		return err
	})
	return conn, err
}

// attachForFiles connects for hutch's own work on the files. That takes no egress
// grant, so a key that has gone missing does not stand in its way.
func (m *Manager) attachForFiles(ctx context.Context, c *engine.Container, r *Record) (*Conn, error) {
	conn := &Conn{Container: c.ID, Record: r}
	err := m.enter(ctx, c, r, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, attachTimeout)
		defer cancel()
		conn.Link, err = link.Dial(ctx, m.Engine, c.ID)
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// enter starts a container if need be, and mends its guest until dial succeeds.
func (m *Manager) enter(ctx context.Context, c *engine.Container, r *Record, dial func() error) error {
	wasRunning := c.State == engine.Running
	if !wasRunning {
		err := m.checkProjectSources(c, r)
		if err == nil && c.State != engine.Paused {
			err = m.install(ctx, c.ID, r, start{why: beforeStart}) // which also brings the guest up to date
		}
		if err == nil {
			err = m.Engine.Start(ctx, c.ID)
		}
		if err != nil {
			// A "not found" may be about a mount's source, so only Find can tell.
			if now, findErr := m.Engine.Find(ctx, c.ID); errors.Is(findErr, engine.ErrNotFound) || findErr == nil && now.State == engine.Removing {
				return errAgain
			}
			return hint.With(fmt.Errorf("cannot start the sandbox again: %w; mend that, or recreate the container", err), hint.Recreate)
		}
		c.State = engine.Running
	}
	for attempt := 0; ; attempt++ {
		err := dial()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if now, findErr := m.Engine.Find(ctx, c.ID); findErr != nil || now.State != engine.Running {
			if wasRunning {
				return errAgain // it was stopping
			}
			return m.explainFailure(ctx, c.ID, r, err)
		}
		if attempt == 4 || errors.Is(err, context.DeadlineExceeded) && attempt > 0 {
			return hint.With(fmt.Errorf("the sandbox is running, but does not answer: %w; stop it, and it starts again", err), hint.Stop)
		}
		// The agent may have deleted the guest, or used up the pids.
		m.install(ctx, c.ID, r, start{why: whileRunning})
		sleep(ctx, 600*time.Millisecond)
	}
}

// restartNotices tells of a restart that the guest cannot know about, because
// its last run left it nothing.
func (m *Manager) restartNotices(c *engine.Container, r *Record) []string {
	if !m.Traits.StopLosesLayer || c.State == engine.Running || r.Persistent() {
		return nil
	}
	return []string{"the sandbox's pod had ended and it was started again in a new one: its files, sessions and processes are gone"}
}

func alive(c *engine.Container) bool { return c.State == engine.Running || c.State == engine.Paused }
