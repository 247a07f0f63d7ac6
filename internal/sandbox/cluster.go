package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// linger is how long a cluster may keep a host from its guest, as when the API
// server restarts, before either gives the other up.
const linger = time.Minute

// cluster returns the engine if it is a cluster, or nil.
func (m *Manager) cluster() engine.Cluster {
	c, _ := m.Engine.(engine.Cluster)
	return c
}

func (m *Manager) canSnapshot() error {
	if m.cluster() == nil {
		return nil
	}
	return fmt.Errorf("a snapshot or fork takes the container's layer, which Kubernetes cannot save: %w; copy the files out with hutch cp, or build an image", errors.ErrUnsupported)
}

// podNotices tells of a restart that the guest cannot know about, because its
// last pod left it nothing.
func (m *Manager) podNotices(c *engine.Container, r *Record) []string {
	if m.cluster() == nil || c.State == engine.Running || r.Persistent() {
		return nil
	}
	return []string{"the sandbox's pod had ended and it was started again in a new one: its files, sessions and processes are gone"}
}

// Reattach connects again to a container whose stream has ended, and starts
// nothing. It returns nil once the container has stopped or is not wanted.
func (m *Manager) Reattach(old *Box, wanted func() bool) *Box {
	ctx, cancel := context.WithTimeout(context.Background(), linger)
	defer cancel()
	for pause := 100 * time.Millisecond; wanted(); pause = min(2*pause, 5*time.Second) {
		c, err := m.Engine.Find(ctx, old.Container)
		if errors.Is(err, engine.ErrNotFound) || err == nil && c.State != engine.Running {
			break
		} else if err == nil {
			// Another process may have changed the settings, which attach sends.
			if r, _, err := m.recordOf(c); err == nil {
				if box, err := m.attach(ctx, c.ID, r); err == nil {
					return box
				}
			}
		}
		if sleep(ctx, pause) != nil {
			break
		}
	}
	return nil
}
