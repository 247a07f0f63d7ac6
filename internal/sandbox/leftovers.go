package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/host/home"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// A Leftover has the fields of hutch.Leftover, which documents them.
type Leftover struct {
	What, Where string
	Kept        bool
}

// Leftovers lists what changes that were cut short have left, and what has been set aside.
func (m *Manager) Leftovers(ctx context.Context) ([]Leftover, error) {
	containers, err := m.containers(ctx)
	if err != nil {
		return nil, err
	}
	var all []Leftover
	for _, other := range m.interrupted(ctx, containers) {
		all = append(all, other.describeInterrupted())
	}
	for _, dir := range m.abandonedDrafts(ctx) {
		all = append(all, Leftover{What: "a snapshot that was cut short", Where: dir})
	}
	for _, dir := range m.asideLots("") {
		l := Leftover{What: "files that were set aside", Where: dir, Kept: true}
		if owner := trashOwner(dir); owner != "" && m.trashLock(owner).Locked(ctx) {
			continue
		} else if owner != "" {
			l.What, l.Kept = "files that a restore has replaced", false
		}
		if a, err := readLot(dir); err == nil {
			l.Where = a.String()
		}
		if l.Where != "" && exists(dir) {
			all = append(all, l)
		}
	}
	return all, nil
}

func (m *Manager) describeInterrupted() Leftover {
	l := Leftover{What: fmt.Sprintf("a change to the sandbox %q that was cut short", m.Identity.Name), Where: "the container " + m.nextName()}
	if s, _ := m.loadStaging(); s != nil && len(s.Dirs) > 0 {
		l.Where = filepath.Dir(s.Dirs[0].Path)
	} else if hasEntries(m.backupDir()) {
		l.Where = m.backupDir()
	}
	return l
}

// interrupted returns a manager for each of the profile's named sandboxes that has
// a change to recover from, and no process at work on it.
func (m *Manager) interrupted(ctx context.Context, containers []engine.Container) (all []*Manager) {
	names := map[string]bool{}
	for _, c := range containers {
		if owner := m.of(&c); owner.throwaway == "" && (c.Name == owner.nextName() || owner.replacing()) {
			names[owner.Identity.Name] = true
		}
	}
	for _, id := range m.idsWithFile("staging") {
		var s staging
		if readStored(m.enginePath(id, "staging"), stagingVersion, &s) == nil && s.Scope == m.Identity.Scope() {
			names[s.Name] = true
		}
	}
	// A sandbox whose container has gone may have its only files in a backup.
	for _, id := range idsAt(m.backupDirOf("")) {
		if r, _ := (diskStore{record: m.enginePath(id, "json")}).Load(nil); r != nil && m.Named(r.Name).ID() == id {
			names[r.Name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if other := m.Named(name); !other.store().Locked(ctx) {
			all = append(all, other)
		}
	}
	return all
}

// collectLeftovers clears up after changes that were cut short. It starts no
// container, so a backup that is still needed waits for the sandbox's next use.
func (m *Manager) collectLeftovers(ctx context.Context, containers []engine.Container) error {
	var failures []error
	for _, other := range m.interrupted(ctx, containers) {
		failures = append(failures, other.clearUp(ctx))
	}
	// A sandbox that never came to have a record may have left an empty directory.
	for _, id := range idsAt(m.backupDirOf("")) {
		if !strings.HasPrefix(id, throwawayPrefix) && !exists(m.enginePath(id, "json")) && !(diskStore{lock: m.lockPathOf(id)}).Locked(ctx) {
			os.Remove(m.backupDirOf(id))
		}
	}
	for _, dir := range m.abandonedDrafts(ctx) {
		failures = append(failures, os.RemoveAll(dir))
	}
	records := filepath.Dir(m.stagingPath())
	unfinished, _ := fs.Glob(os.DirFS(records), home.TempPattern)
	for _, name := range unfinished {
		// A recent one may be a live process's.
		if path := filepath.Join(records, name); olderThan(path, time.Minute) {
			os.Remove(path)
		}
	}
	for _, lot := range m.asideLots("") {
		if owner := trashOwner(lot); owner != "" {
			if empty := m.takeTrash(owner); empty != nil {
				failures = append(failures, empty(ctx))
			}
		} else if a, err := readLot(lot); err == nil && a.String() == "" {
			failures = append(failures, os.RemoveAll(lot))
		}
	}
	return errors.Join(failures...)
}

func (m *Manager) clearUp(ctx context.Context) error {
	ctx, unlock, err := m.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	c, _, err := m.recover(ctx)
	var was *Record
	if errors.Is(err, engine.ErrNotFound) {
		was, err = m.store().Load(nil)
	} else if err == nil {
		was, _, err = m.recordOf(c)
	}
	if err == nil {
		m.pendingBackups(cmp.Or(was, &Record{}), c)
	}
	return err
}
