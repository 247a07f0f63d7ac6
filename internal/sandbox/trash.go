package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
)

// Deleting the files that a restore has replaced can take longer than the restore:
// a disk that discards blocks as they are freed makes each file wait. So those
// directories become trash, a lot that nobody wants, and go in the background.

// trashSuffix ends the name of a lot that is trash.
const trashSuffix = ".trash"

// addTrash records directories for deletion.
func (m *Manager) addTrash(lot string, dirs []string) error {
	if dirs = slices.DeleteFunc(dirs, func(dir string) bool { return !exists(dir) }); len(dirs) == 0 {
		return nil
	}
	// A deleter that found the lot before its list would take it for empty.
	draft := filepath.Join(m.backupDir(), "trash")
	if err := m.writeJSON(filepath.Join(draft, setAsideFile), setAside{Version: setAsideVersion, Dirs: dirs}); err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := os.MkdirAll(m.asideRoot(), 0o700); err != nil || exists(m.asideDir(lot+trashSuffix)) {
		return err
	}
	return m.rename(draft, m.asideDir(lot+trashSuffix))
}

// trashLock is held by the process that is deleting the lots of the sandbox with that id.
func (m *Manager) trashLock(id string) diskStore {
	return diskStore{lock: m.lockPathOf(id + trashSuffix)}
}

// trashOwner returns the id of the sandbox whose trash a lot is, or "" for another lot.
func trashOwner(lot string) string {
	name := filepath.Base(lot)
	if !strings.HasSuffix(name, trashSuffix) {
		return ""
	}
	return name[:max(0, strings.LastIndexByte(name, '-'))]
}

// takeTrash returns a function that deletes the trash of the sandbox with that id. It
// returns nil if there is none, or if another process is deleting it.
func (m *Manager) takeTrash(id string) (empty func(context.Context) error) {
	next := func() string {
		for _, lot := range m.asideLots(id + "-") {
			if trashOwner(lot) == id {
				return lot
			}
		}
		return ""
	}
	if next() == "" {
		return nil
	}
	lock := flock.New(m.trashLock(id).lock)
	if taken, _ := lock.TryLock(); !taken {
		return nil
	}
	return func(ctx context.Context) error {
		defer lock.Close()
		for lot := next(); lot != ""; lot = next() {
			if err := m.deleteLot(ctx, lot); err != nil {
				return err
			}
		}
		return nil
	}
}

// emptyTrash starts to delete the sandbox's trash. Close waits for that to end.
func (h *Handle) emptyTrash() {
	m := h.manager
	if !m.mayPersist() {
		return
	}
	if empty := m.takeTrash(m.Identity.ID()); empty != nil {
		h.deleting.Go(func() {
			if err := empty(context.Background()); err != nil {
				m.log.Warn("cannot delete the files that a restore has replaced", "sandbox", m.ID(), "error", err)
			}
		})
	}
}
