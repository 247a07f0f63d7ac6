package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
)

// stopGrace is how long a container's processes get to end by themselves.
const stopGrace = 10 * time.Second

// recreate replaces a container, or its absence, because the user has asked.
func (m *Manager) recreate(ctx context.Context, old *engine.Container, was, next *Record, want Want) (*Conn, error) {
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
func (m *Manager) replace(ctx context.Context, old *engine.Container, was, next *Record, from *Snapshot) (*Conn, error) {
	if err := os.MkdirAll(m.carryDir(), 0o700); err != nil {
		return nil, err
	}
	conn, err := m.successor(ctx, old, was, next, from)
	if err != nil {
		return nil, errors.Join(err, m.retreat(ctx, old, was))
	}

	// From here the record names the new container, and find can finish the swap.
	ctx, cancel := detached(ctx)
	defer cancel()
	m.Engine.Stop(ctx, old.ID, stopGrace)
	if err = m.Engine.Remove(ctx, old.ID, true); err == nil {
		err = m.Engine.Rename(ctx, conn.Container, m.containerName())
	}
	if err != nil {
		conn.Link.Close()
		return nil, fmt.Errorf("cannot put the new container in the old one's place: %w; the next command tries again", err)
	}
	os.RemoveAll(m.carryDir())
	if was.Layer != "" {
		m.pruneLayers(ctx)
	}
	conn.Notices = append(conn.Notices, m.leftBehind(was, next)...)
	return conn, nil
}

// successor makes the new container beside the old one, and fills it.
func (m *Manager) successor(ctx context.Context, old *engine.Container, was, next *Record, from *Snapshot) (*Conn, error) {
	// The copy is taken as late as can be, since the old container runs on.
	inMemory := sync.OnceValues(func() (*carry, error) { return m.packMemory(ctx, old, was) })
	if was.Settings.PublishesPorts(m.host) && next.Settings.PublishesPorts(m.host) {
		// Only one of them can have a port.
		if _, err := m.image(ctx, next); err != nil {
			return nil, err
		}
		if _, err := inMemory(); err != nil {
			return nil, err
		}
		m.Engine.Stop(ctx, old.ID, stopGrace)
	}
	return m.create(ctx, m.nextName(), next, func(conn *Conn) error {
		if from != nil {
			return m.restore(ctx, conn, was, from, old)
		}
		c, err := inMemory()
		if c == nil {
			return err
		}
		return m.moveIn(ctx, conn, c)
	})
}

// packMemory returns nil for a container that has none of the user's files in memory.
func (m *Manager) packMemory(ctx context.Context, old *engine.Container, was *Record) (*carry, error) {
	if was.Persistent() || !alive(old) {
		return nil, nil
	}
	c := &carry{Instance: was.Instance, Finished: old.Finished}
	conn, err := m.attachForFiles(ctx, old, was)
	if err == nil {
		defer conn.Link.Close()
		err = m.pack(ctx, conn, c)
	}
	if err != nil {
		return nil, hint.With(fmt.Errorf("cannot carry the sandbox's files over to a new container: %w; to go on without them, stop it first", err), hint.Stop)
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
