package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// recover returns the sandbox's container, or engine.ErrNotFound, after finishing
// or undoing a replacement that was cut short. Backups are left to the caller,
// which may have no use for a running container. The caller has the lock.
func (m *Manager) recover(ctx context.Context) (c *engine.Container, notices []string, err error) {
	if c, err = m.recoverContainers(ctx); err != nil {
		return nil, nil, err
	}
	if notices, err = m.recoverStaging(ctx); err != nil {
		return nil, nil, fmt.Errorf("cannot clear up after a restore or fork that was cut short: %w", err)
	}
	if c == nil {
		return nil, notices, engine.ErrNotFound
	}
	return c, notices, nil
}

// recoverContainers leaves the sandbox with one container under its real name, or none.
func (m *Manager) recoverContainers(ctx context.Context) (*engine.Container, error) {
	c, err := m.Engine.Find(ctx, m.containerName())
	if err != nil && !errors.Is(err, engine.ErrNotFound) {
		return nil, err
	}
	next, err := m.Engine.Find(ctx, m.nextName())
	if errors.Is(err, engine.ErrNotFound) {
		return c, nil
	} else if err != nil {
		return nil, err
	}
	_, saved, err := m.recordOf(next)
	if err != nil {
		return nil, err
	} else if !saved {
		return c, m.Engine.Remove(ctx, next.ID, true)
	}
	if c != nil {
		if err := m.Engine.Remove(ctx, c.ID, true); err != nil {
			return nil, err
		}
	}
	return next, m.Engine.Rename(ctx, next.ID, m.containerName())
}

// replacing reports whether a replacement is under way, or was cut short. What
// is written to the old container then may never reach the new one.
func (m *Manager) replacing() bool { return exists(m.backupDir()) }

// awaitReplacement waits for a replacement to end, or clears up after it.
func (m *Manager) awaitReplacement(ctx context.Context) (notices []string, err error) {
	ctx, unlock, err := m.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	c, notices, err := m.recover(ctx)
	if errors.Is(err, engine.ErrNotFound) {
		was, err := m.store().Load(nil)
		if err == nil {
			m.pendingBackups(cmp.Or(was, &Record{}), nil) // the next container gets those that are left
		}
		return notices, nil
	} else if err != nil {
		return nil, err
	}
	was, _, err := m.recordOf(c)
	if err != nil {
		return nil, err
	}
	more, err := m.recoverBackups(ctx, c, was)
	return append(notices, more...), err
}

// lock keeps other processes from changing the sandbox. A throwaway takes the
// lock of its name, because that is whose persistent files it may have.
func (m *Manager) lock(ctx context.Context) (held context.Context, unlock func(), err error) {
	if m.mayPersist() {
		return m.Named(m.Identity.Name).store().Lock(ctx)
	}
	return m.store().Lock(ctx)
}

// mayPersist is false for a sandbox that cannot have persistent files.
func (m *Manager) mayPersist() bool {
	return m.Identity.Name != "" || m.config.Settings.PersistDir != ""
}
