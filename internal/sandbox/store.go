package sandbox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// A store keeps one sandbox's record, and the lock that guards changes to the
// sandbox.
type store interface {
	// Lock keeps other processes from changing the sandbox until unlock is called
	// or this process dies. held ends if the lock is lost before then.
	Lock(ctx context.Context) (held context.Context, unlock func(), err error)
	// Locked reports whether some process has the lock, or may.
	Locked(ctx context.Context) bool
	// Load returns the record that was last saved, or nil. c is the container
	// that has the sandbox's name or is to take it, and may be nil.
	Load(c *engine.Container) (*Record, error)
	// Save makes r, which describes the given container, the sandbox's record.
	Save(ctx context.Context, container string, r *Record) error
	// Delete forgets the record.
	Delete() error
}

func (m *Manager) store() store {
	if shared, ok := m.Engine.(engine.Shared); ok {
		return labelStore{shared, m.containerName()}
	}
	return diskStore{record: m.enginePath(m.ID(), "json"), lock: m.lockPath(), throwaway: m.throwaway != ""}
}

func (m *Manager) lockPath() string { return m.lockPathOf(m.ID()) }

func (m *Manager) lockPathOf(id string) string { return filepath.Join(m.Dirs.Data, "locks", id) }

// A diskStore is two files on the host. The record outlives the container.
type diskStore struct {
	record, lock string
	// throwaway leaves the record to the memory of the sandbox's owner.
	throwaway bool
}

func (s diskStore) Lock(ctx context.Context) (context.Context, func(), error) {
	if err := os.MkdirAll(filepath.Dir(s.lock), 0o700); err != nil {
		return nil, nil, err
	}
	lock := flock.New(s.lock)
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, nil, err
	}
	return ctx, func() { lock.Close() }, nil
}

func (s diskStore) Locked(context.Context) bool {
	if !exists(s.lock) {
		return false
	}
	lock := flock.New(s.lock)
	defer lock.Close()
	free, _ := lock.TryLock()
	return !free
}

func (s diskStore) Load(*engine.Container) (*Record, error) {
	data, err := os.ReadFile(s.record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return decodeRecord(data, s.record)
}

func (s diskStore) Save(_ context.Context, _ string, r *Record) error {
	if s.throwaway {
		return nil
	}
	if old, _ := os.ReadFile(s.record); bytes.Equal(old, r.encode()) {
		return nil // so that a full disk does not keep a sandbox from starting
	}
	return home.WriteFile(s.record, r.encode())
}

func (s diskStore) Delete() error {
	if err := os.Remove(s.record); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// A labelStore keeps the record in the container's own label, and the lock with
// the engine, where every machine sees them.
type labelStore struct {
	engine    engine.Shared
	container string
}

// labelSaved is "true" once a labelStore has saved the container's record.
const labelSaved = "hutch.filed"

func (s labelStore) Lock(ctx context.Context) (context.Context, func(), error) {
	return s.engine.Lock(ctx, s.container)
}

func (s labelStore) Locked(ctx context.Context) bool {
	locked, err := s.engine.Locked(ctx, s.container)
	return locked || err != nil
}

func (s labelStore) Load(c *engine.Container) (*Record, error) {
	if c == nil || c.Labels[labelSaved] != "true" {
		return nil, nil
	}
	return labelledRecord(c)
}

func (s labelStore) Save(ctx context.Context, container string, r *Record) error {
	return s.engine.Relabel(ctx, container, map[string]string{labelRecord: string(r.encode()), labelSaved: "true"})
}

// Delete has nothing to do, because the labels go with the container.
func (s labelStore) Delete() error { return nil }

// enginePath names a file that belongs to a sandbox on this engine. Each engine
// has its own container of a name.
func (m *Manager) enginePath(id, extension string) string {
	endpoint := sha256.Sum256([]byte(m.Engine.Endpoint()))
	return filepath.Join(m.Dirs.Data, "records", fmt.Sprintf("%s.%x.%s", id, endpoint[:6], extension))
}

// idsWithFile lists the sandboxes of any profile that have such an enginePath.
func (m *Manager) idsWithFile(extension string) []string { return idsAt(m.enginePath("", extension)) }

// idsAt lists the ids that have a file, given that file's path for the id "".
func idsAt(path string) (ids []string) {
	dir, suffix := filepath.Split(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			ids = append(ids, id)
		}
	}
	return ids
}
