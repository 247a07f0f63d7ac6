package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// stopGrace is how long a container's processes get to end by themselves.
const stopGrace = 10 * time.Second

// recreate replaces a container, or its absence, because the user has asked.
func (m *Manager) recreate(ctx context.Context, old *engine.Container, was, next *Record, want Want) (*Box, error) {
	var from *Snapshot
	if want.Snapshot == "" {
		next.Layer = ""
		if next.Defaults = want.Defaults; !next.ImageChosen {
			next.Settings.Image = next.Defaults.Image
		}
	} else {
		var err error
		if from, err = m.usableSnapshot(ctx, want.Snapshot); err != nil {
			return nil, err
		}
		from.applyTo(next)
		next.Defaults = want.Defaults.over(was.Defaults)
	}
	if old == nil {
		return m.createAlone(ctx, was, next, from)
	}
	return m.replace(ctx, old, was, next, from)
}

// replace swaps old for a container made to next. old goes only once the new
// one answers and has the user's files. from, if set, supplies those files.
func (m *Manager) replace(ctx context.Context, old *engine.Container, was, next *Record, from *Snapshot) (*Box, error) {
	if err := os.MkdirAll(m.carryDir(), 0o700); err != nil {
		return nil, err
	}
	box, err := m.successor(ctx, old, was, next, from)
	if err != nil {
		return nil, errors.Join(err, m.retreat(ctx, old, was))
	}

	// From here the record names the new container, and find can finish the swap.
	ctx, cancel := detached(ctx)
	defer cancel()
	m.Engine.Stop(ctx, old.ID, stopGrace)
	if err = m.Engine.Remove(ctx, old.ID, true); err == nil {
		err = m.Engine.Rename(ctx, box.Container, m.containerName())
	}
	if err != nil {
		box.Link.Close()
		return nil, fmt.Errorf("cannot put the new container in the old one's place: %w; the next command tries again", err)
	}
	os.RemoveAll(m.carryDir())
	if was.Layer != "" {
		m.pruneLayers(ctx)
	}
	box.Notices = append(box.Notices, m.leftBehind(was, next)...)
	return box, nil
}

// successor makes the new container beside the old one, and fills it.
func (m *Manager) successor(ctx context.Context, old *engine.Container, was, next *Record, from *Snapshot) (*Box, error) {
	// The copy is taken as late as can be, since the old container runs on.
	inMemory := sync.OnceValues(func() (*carry, error) { return m.packMemory(ctx, old, was) })
	if was.Settings.PublishesPorts(m.Host) && next.Settings.PublishesPorts(m.Host) {
		// Only one of them can have a port.
		if _, err := m.image(ctx, next); err != nil {
			return nil, err
		}
		if _, err := inMemory(); err != nil {
			return nil, err
		}
		m.Engine.Stop(ctx, old.ID, stopGrace)
	}
	return m.create(ctx, m.nextName(), next, func(box *Box) error {
		if from != nil {
			return m.restore(ctx, box, was, from, old)
		}
		c, err := inMemory()
		if c == nil {
			return err
		}
		return m.moveIn(ctx, box, c)
	})
}

// packMemory returns nil for a container that has none of the user's files in memory.
func (m *Manager) packMemory(ctx context.Context, old *engine.Container, was *Record) (*carry, error) {
	if was.Persistent() || !alive(old) {
		return nil, nil
	}
	c := &carry{Instance: was.Instance, Finished: old.Finished}
	box, err := m.borrow(ctx, old, was)
	if err == nil {
		defer box.Link.Close()
		err = m.pack(ctx, box, c)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot carry the sandbox's files over to a new container: %w; to go on without them, run hutch stop first", err)
	}
	return c, nil
}

// retreat gives the old container back its files after a failed replacement.
// If it has gone, the next one to be made gets them.
func (m *Manager) retreat(ctx context.Context, old *engine.Container, was *Record) error {
	ctx, cancel := lingering(ctx)
	defer cancel()
	// This also removes a successor that is still there.
	now, err := m.find(ctx)
	if err != nil || now.ID != old.ID {
		return nil
	}
	_, err = m.settle(ctx, now, was)
	return err
}
