package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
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
	_, filed, recordErr := m.recordOf(next)
	if recordErr != nil {
		return nil, recordErr
	} else if !filed {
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
func (m *Manager) revive(ctx context.Context, c *engine.Container, r *Record) (box *Box, err error) {
	notices := m.podNotices(c, r)
	err = m.enter(ctx, c, r, func() (err error) {
		if box, err = m.attach(ctx, c.ID, r); err == nil {
			box.Notices = append(notices, box.Notices...)
		}
		return err
	})
	return box, err
}

// borrow connects for hutch's own work on the files. That takes no egress
// grant, so a key that has gone missing does not stand in its way.
func (m *Manager) borrow(ctx context.Context, c *engine.Container, r *Record) (*Box, error) {
	box := &Box{Container: c.ID, Record: r}
	return box, m.enter(ctx, c, r, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, attachTimeout)
		defer cancel()
		box.Link, err = link.Dial(ctx, m.Engine, c.ID)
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
			return fmt.Errorf("cannot start the sandbox again: %w; mend that, or pass --recreate", err)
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
			return fmt.Errorf("the sandbox is running, but does not answer: %w; hutch stop restarts it", err)
		}
		// The agent may have deleted the guest, or used up the pids.
		m.install(ctx, c.ID, r, true)
		sleep(ctx, 600*time.Millisecond)
	}
}

// Replacing reports whether a replacement is under way, or was cut short. What
// is written to the old container's memory then may never reach the new one.
func (m *Manager) Replacing() bool { return exists(m.carryDir()) }

// Settle waits for a replacement to end, or clears up after it.
func (m *Manager) Settle(ctx context.Context) (notices []string, err error) {
	unlock, err := m.lock(ctx)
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

// Wake resumes the container if someone has paused it.
func (m *Manager) Wake(ctx context.Context, id string) error {
	unlock, err := m.lock(ctx) // a snapshot pauses it too
	if err != nil {
		return err
	}
	defer unlock()
	c, err := m.Engine.Find(ctx, id)
	if err == nil && c.State == engine.Paused {
		err = m.Engine.Start(ctx, id)
	}
	return err
}
