package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A pinned sandbox is its container and no more: it is never started or made
// again, and the engine has all that is known about it. So any process on any
// machine can serve it, and none brings back one that another has ended.

// errNotRunning is the error for a pinned sandbox that has ended or is paused.
var errNotRunning = fmt.Errorf("%w: it has ended, or is paused", wire.ErrLost)

// Named returns a manager for another sandbox of the profile.
func (m *Manager) Named(name string) *Manager {
	other := *m
	other.Identity.Name, other.Throwaway = name, ""
	return &other
}

// Attach is Open for a pinned sandbox.
func (m *Manager) Attach(ctx context.Context, _ Want) (*Box, error) {
	c, err := m.running(ctx, m.containerName())
	if err != nil {
		return nil, err
	}
	r, _, err := m.recordOf(c)
	if err != nil {
		return nil, err
	}
	box, err := m.revive(ctx, c, r) // which starts nothing that it takes for running
	if errors.Is(err, errAgain) {
		return nil, errNotRunning
	}
	return box, err
}

// StillRuns is Wake for a pinned sandbox.
func (m *Manager) StillRuns(ctx context.Context, id string) error {
	_, err := m.running(ctx, id)
	return err
}

func (m *Manager) running(ctx context.Context, id string) (*engine.Container, error) {
	c, err := m.Engine.Find(ctx, id)
	if errors.Is(err, engine.ErrNotFound) || err == nil && c.State != engine.Running {
		return nil, errNotRunning
	}
	return c, err
}

// Unfile deletes the files that making a pinned sandbox left on this host.
func (m *Manager) Unfile() {
	os.Remove(m.recordPath())
	os.Remove(m.lockPath())
}

// Forget deletes all that this host has of a pinned sandbox that has ended.
func (m *Manager) Forget() {
	m.Unfile()
	egress.Forget(m.Dirs.Egress(), m.EgressSandbox())
}

// InspectNoted is Inspect with the container's note.
func (m *Manager) InspectNoted(ctx context.Context) (Entry, error) {
	e, err := m.Inspect(ctx)
	if err != nil {
		return e, err
	}
	if e.Note, err = m.Engine.Note(ctx, e.ID); errors.Is(err, engine.ErrNotFound) {
		err = m.notFound()
	}
	return e, err
}

// ListNoted describes the profile's named sandboxes, with their notes.
func (m *Manager) ListNoted(ctx context.Context) ([]Entry, error) {
	all, err := m.Engine.ListNoted(ctx, map[string]string{labelScope: m.Identity.Scope()})
	var entries []Entry
	for _, c := range all {
		if other := m.of(&c); other.Throwaway == "" && c.Name == other.containerName() {
			entries = append(entries, m.entry(&c))
		}
	}
	return entries, err
}
