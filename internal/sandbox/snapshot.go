package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

const snapshotVersion = 1

// A Snapshot is an image in the engine, which has the container's layer and
// the sessions, and a directory on the host with this description and the
// archives of the sandbox's own mounts.
type Snapshot struct {
	Version  int       `json:"version"`
	ID       string    `json:"id"`
	Name     string    `json:"name,omitzero"`
	Sandbox  string    `json:"sandbox"`
	Created  time.Time `json:"created"`
	Layer    string    `json:"layer"`
	Record   *Record   `json:"record"`
	Archives []Archive `json:"archives"`
}

func (m *Manager) snapshotDir(id string) string {
	return filepath.Join(m.Dirs.Data, "snapshots", m.Identity.Scope(), id)
}

func (m *Manager) layerRepository() string { return "hutch-snapshot-" + m.Identity.Scope() }

// snapshot saves a sandbox. name may be empty.
func (m *Manager) snapshot(ctx context.Context, conn *Conn, name string) (_ *Snapshot, err error) {
	layers, err := m.layers()
	if err != nil {
		return nil, err
	}
	ctx, unlock, err := m.store().Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if _, err := m.findSnapshot(name); name != "" && err == nil {
		return nil, takenError(fmt.Sprintf("a snapshot named %q exists already; choose another name, or remove that one", name))
	}
	s := &Snapshot{Version: snapshotVersion, ID: newID(), Name: name, Sandbox: m.Identity.Name, Created: time.Now(), Record: m.latest(conn.Record)}
	s.Layer = m.layerRepository() + ":" + s.ID
	dir := m.snapshotDir(s.ID)
	defer func() {
		if err != nil {
			os.RemoveAll(dir)
			m.pruneLayers(ctx)
			err = fmt.Errorf("cannot take a snapshot: %w", err)
		}
	}()
	if _, err := conn.Link.Call(ctx, wire.Request{Op: wire.OpFlush}); err != nil {
		return nil, err
	}
	m.progress("saving the sandbox's files", 0, 0)
	if s.Archives, err = packAll(ctx, conn.Link, conn.Record, dir); err != nil {
		return nil, err
	}
	m.progress("saving the container's layer", 0, 0)
	if err := layers.Commit(ctx, conn.Container, s.Layer); err != nil {
		return nil, err
	}
	data, _ := json.Marshal(s)
	return s, home.WriteFile(filepath.Join(dir, "snapshot.json"), data)
}

// Snapshots lists the profile's snapshots, oldest first.
func (m *Manager) Snapshots() ([]*Snapshot, error) {
	entries, err := os.ReadDir(m.snapshotDir(""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []*Snapshot
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(m.snapshotDir(entry.Name()), "snapshot.json"))
		if err != nil {
			continue // it is being taken
		}
		// One that cannot be read is still listed, so that it can be removed.
		s := &Snapshot{}
		if json.Unmarshal(data, s) != nil {
			s.Record = nil
		}
		s.ID = entry.Name()
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b *Snapshot) int { return a.Created.Compare(b.Created) })
	return all, nil
}

func (m *Manager) findSnapshot(ref string) (*Snapshot, error) {
	all, err := m.Snapshots()
	if i := slices.IndexFunc(all, func(s *Snapshot) bool { return ref != "" && (s.ID == ref || s.Name == ref) }); i >= 0 {
		return all[i], nil
	} else if err != nil {
		return nil, err
	}
	return nil, hint.With(fmt.Errorf("the snapshot %q was %w", ref, ErrNotFound), "hutch snapshot ls lists them")
}

// RemoveSnapshot deletes a snapshot. Its image stays while a sandbox runs on it.
func (m *Manager) RemoveSnapshot(ctx context.Context, ref string) error {
	s, err := m.findSnapshot(ref)
	if err != nil {
		return err
	}
	defer m.pruneLayers(ctx)
	return os.RemoveAll(m.snapshotDir(s.ID))
}

// pruneLayers removes the images of deleted snapshots. The engine keeps those
// that a container uses.
func (m *Manager) pruneLayers(ctx context.Context) {
	ctx, cancel := detached(ctx)
	defer cancel()
	layers, err := m.layers()
	if err != nil {
		return
	}
	refs, _ := layers.ImageRefs(ctx, m.layerRepository())
	for _, ref := range refs {
		if _, err := os.Stat(m.snapshotDir(ref[strings.LastIndexByte(ref, ':')+1:])); errors.Is(err, fs.ErrNotExist) {
			layers.RemoveImage(ctx, ref)
		}
	}
}

// layers returns the engine's ability to make images.
func (m *Manager) layers() (engine.Layers, error) {
	if layers, ok := m.Engine.(engine.Layers); ok {
		return layers, nil
	}
	return nil, hint.With(fmt.Errorf("a snapshot or fork takes the container's layer, which %s cannot save: %w; build an image, or copy the files out",
		m.Traits.Name, errors.ErrUnsupported), hint.Copy)
}

// Snapshot saves the sandbox, which runs on. name may be empty.
func (h *Handle) Snapshot(ctx context.Context, name string) (*Snapshot, error) {
	if err := CheckName("snapshot", name); err != nil {
		return nil, err
	}
	conn, err := h.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return h.manager.snapshot(ctx, conn, name)
}

// Restore takes the sandbox back to a snapshot, given by id or name.
func (h *Handle) Restore(ctx context.Context, snapshot string) error {
	if snapshot == "" {
		return fmt.Errorf("the snapshot with no name was %w; give an id or a name", ErrNotFound)
	}
	if err := h.takeTurn(ctx); err != nil {
		return err
	}
	defer h.releaseTurn()
	want := h.conn.again()
	want.Recreate, want.Snapshot = true, snapshot
	return h.untilClosed(ctx, func(ctx context.Context) error { return h.reopen(ctx, want) })
}

// Fork opens a copy of the sandbox. With an empty name the copy is a throwaway.
func (h *Handle) Fork(ctx context.Context, name string) (*Handle, error) {
	if err := CheckName("sandbox", name); err != nil {
		return nil, err
	}
	saved, err := h.Snapshot(ctx, "")
	if err != nil {
		return nil, err
	}
	defer h.manager.RemoveSnapshot(ctx, saved.ID)
	c := h.manager.config.AsItIs()
	c.Name, c.Snapshot, c.MustBeNew, c.Endpoint, c.Defaults.PersistDir = name, saved.ID, true, h.manager.Engine.Endpoint(), ""
	return Open(ctx, c)
}
