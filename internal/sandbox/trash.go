package sandbox

import (
	"context"
	"errors"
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
	return m.writeJSON(filepath.Join(m.asideDir(lot+trashSuffix), setAsideFile), setAside{Version: setAsideVersion, Dirs: dirs})
}

// lotLock is held by the process that is deleting a lot.
func lotLock(lot string) diskStore { return diskStore{lock: filepath.Join(lot, "lock")} }

// takeTrash returns a function that deletes the trash whose names start with prefix,
// but for what another process is deleting. It returns nil if there is none.
func (m *Manager) takeTrash(prefix string) (empty func(context.Context) error) {
	locks := map[string]*flock.Flock{}
	for _, lot := range m.asideLots(prefix) {
		if !strings.HasSuffix(lot, trashSuffix) || !exists(filepath.Join(lot, setAsideFile)) {
			continue
		}
		lock := flock.New(lotLock(lot).lock)
		if taken, _ := lock.TryLock(); taken {
			locks[lot] = lock
		}
	}
	if len(locks) == 0 {
		return nil
	}
	return func(ctx context.Context) error {
		var failures []error
		for lot, lock := range locks {
			failures = append(failures, m.deleteLot(ctx, lot))
			lock.Close()
		}
		return errors.Join(failures...)
	}
}

// emptyTrash starts to delete the sandbox's trash. Close waits for that to end.
func (h *Handle) emptyTrash() {
	m := h.manager
	if !m.mayPersist() {
		return
	}
	if empty := m.takeTrash(m.Identity.ID() + "-"); empty != nil {
		h.deleting.Go(func() {
			if err := empty(context.Background()); err != nil {
				m.log.Warn("cannot delete the files that a restore has replaced", "sandbox", m.ID(), "error", err)
			}
		})
	}
}
