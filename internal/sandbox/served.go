package sandbox

import (
	"context"
	"errors"
	"os"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/engine"
)

// The calls here are for hutch serve, whose sandboxes have Config.NoRestart and
// keep their leases in annotations.

// attachServed connects to a sandbox that must be running.
func (m *Manager) attachServed(ctx context.Context) (*Conn, error) {
	c, r, err := m.findRunning(ctx, m.containerName())
	if err != nil {
		return nil, err
	}
	// Since c is running, revive can only mend its guest, and starts no container.
	conn, err := m.revive(ctx, c, r)
	if errors.Is(err, errAgain) {
		return nil, errNotRunning
	}
	return conn, err
}

// deleteRecord deletes the files that making the sandbox left on this host.
func (m *Manager) deleteRecord() {
	m.store().Delete()
	os.Remove(m.lockPath())
}

// Forget deletes all that this host has of a sandbox that has ended.
func (m *Manager) Forget() {
	m.deleteRecord()
	egress.Forget(m.Dirs.Egress(), m.egressSandbox())
}

// InspectAnnotated is Inspect with the container's annotation.
func (m *Manager) InspectAnnotated(ctx context.Context, annotator engine.Annotator) (Entry, error) {
	e, err := m.Inspect(ctx)
	if err != nil {
		return e, err
	}
	if e.Annotation, err = annotator.Annotation(ctx, e.ID); errors.Is(err, engine.ErrNotFound) {
		err = m.notFound()
	}
	return e, err
}

// ListAnnotated describes the profile's named sandboxes, with their annotations.
func (m *Manager) ListAnnotated(ctx context.Context, annotator engine.Annotator) ([]Entry, error) {
	all, err := annotator.ListAnnotated(ctx, map[string]string{labelScope: m.Identity.Scope()})
	var entries []Entry
	for _, c := range all {
		if other := m.of(&c); other.throwaway == "" && c.Name == other.containerName() {
			entries = append(entries, m.entry(&c))
		}
	}
	return entries, err
}
