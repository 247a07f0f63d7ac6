// Package sandbox looks after containers over their lives: it finds, makes,
// starts, replaces and removes them, and keeps the host's records of them.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// ErrNotFound is the error for a sandbox or a snapshot that does not exist.
var ErrNotFound = errors.New("not found")

// A Manager acts on one sandbox, and on the others of its profile.
type Manager struct {
	Engine   engine.Engine
	Dirs     home.Dirs
	Host     spec.Host
	Identity spec.Identity
	// Throwaway is set, by NewThrowaway, for a container that goes with its owner.
	Throwaway string
	EnvFile   string
	Guests    guestbin.Source
	Carrier   link.Carrier
	Progress  func(message string, done, total int64)
	// Forwarded is the host's variables as they are at the opening, so that a
	// collision with the proxy's is found before a container is made.
	Forwarded map[string]string
}

const throwawayPrefix = "throwaway-"

// NewThrowaway returns a value for Manager.Throwaway.
func NewThrowaway() string { return throwawayPrefix + newID() }

func newID() string { return strings.ToLower(rand.Text()[:12]) }

// ID names the sandbox's container, tokens and lock.
func (m *Manager) ID() string {
	if m.Throwaway != "" {
		return m.Throwaway
	}
	return m.Identity.ID()
}

func (m *Manager) containerName() string { return "hutch-" + m.ID() }

// nextName is the name of a replacement until it has proved itself.
func (m *Manager) nextName() string { return m.containerName() + "-next" }

func (m *Manager) lockPath() string { return filepath.Join(m.Dirs.Data, "locks", m.ID()) }

// lock keeps other processes from changing the sandbox's container.
func (m *Manager) lock(ctx context.Context) (unlock func(), err error) {
	if c := m.cluster(); c != nil {
		_, unlock, err = c.Lock(ctx, m.containerName())
		return unlock, err
	}
	if err := os.MkdirAll(filepath.Dir(m.lockPath()), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(m.lockPath())
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}

// detached is a context for clean-up, which goes on after the caller gives up.
func detached(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
}

// lingering is a context for work that is better finished than dropped. It ends
// a minute after ctx does.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(time.Minute, cancel) })
	return late, func() { stop(); cancel() }
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
