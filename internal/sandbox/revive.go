package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
)

// find returns the sandbox's container. It finishes or undoes a replacement
// that was cut short.
func (m *Manager) find(ctx context.Context) (*engine.Container, error) {
	c, err := m.Engine.Find(ctx, m.containerName())
	if err != nil && !errors.Is(err, engine.ErrNotFound) {
		return nil, err
	}
	next, nextErr := m.Engine.Find(ctx, m.nextName())
	if errors.Is(nextErr, engine.ErrNotFound) {
		return c, err
	} else if nextErr != nil {
		return nil, nextErr
	}
	_, saved, recordErr := m.recordOf(next)
	if recordErr != nil {
		return nil, recordErr
	} else if !saved {
		return c, cmp.Or(m.Engine.Remove(ctx, next.ID, true), err)
	}
	if c != nil {
		if err := m.Engine.Remove(ctx, c.ID, true); err != nil {
			return nil, err
		}
	}
	return next, m.Engine.Rename(ctx, next.ID, m.containerName())
}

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
		if conn, err = m.attach(ctx, c.ID, r); err == nil {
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
	return conn, m.enter(ctx, c, r, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, attachTimeout)
		defer cancel()
		conn.Link, err = link.Dial(ctx, m.Engine, c.ID)
		return err
	})
}

// enter starts a container if need be, and mends its guest until dial succeeds.
func (m *Manager) enter(ctx context.Context, c *engine.Container, r *Record, dial func() error) error {
	wasRunning := c.State == engine.Running
	if !wasRunning {
		var err error
		if c.State != engine.Paused {
			err = m.install(ctx, c.ID, r, false) // which also brings the guest up to date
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
		m.install(ctx, c.ID, r, true)
		sleep(ctx, 600*time.Millisecond)
	}
}

// replacing reports whether a replacement is under way, or was cut short. What
// is written to the old container's memory then may never reach the new one.
func (m *Manager) replacing() bool { return exists(m.carryDir()) }

// awaitReplacement waits for a replacement to end, or clears up after it.
func (m *Manager) awaitReplacement(ctx context.Context) (notices []string, err error) {
	ctx, unlock, err := m.store().Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	c, err := m.find(ctx)
	if errors.Is(err, engine.ErrNotFound) {
		return nil, nil // the next container gets the files
	} else if err != nil {
		return nil, err
	}
	was, _, err := m.recordOf(c)
	if err != nil {
		return nil, err
	}
	return m.settle(ctx, c, was)
}

// restartNotices tells of a restart that the guest cannot know about, because
// its last run left it nothing.
func (m *Manager) restartNotices(c *engine.Container, r *Record) []string {
	if !m.Traits.StopLosesLayer || c.State == engine.Running || r.Persistent() {
		return nil
	}
	return []string{"the sandbox's pod had ended and it was started again in a new one: its files, sessions and processes are gone"}
}
