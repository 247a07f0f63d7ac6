package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const setAsideVersion = 1

// Files that are in the way of a change, and may exist nowhere else, are set aside:
// they stay until the user deletes them or purges the sandbox. Each lot has a
// directory under set-aside, which holds either tar archives or one setAside.

// A setAside lists directories and volumes, which stay where they are.
type setAside struct {
	Version int      `json:"version"`
	Dirs    []string `json:"dirs,omitzero"`
	Volumes []string `json:"volumes,omitzero"`
}

const setAsideFile = "set-aside.json"

func (a setAside) String() string {
	all := slices.Clone(a.Dirs)
	for _, name := range a.Volumes {
		all = append(all, "the volume "+name)
	}
	return strings.Join(all, " and ")
}

func (m *Manager) asideRoot() string { return filepath.Join(m.Dirs.Data, "set-aside") }

// asideDir is the directory of one lot. It goes by the sandbox's name where there
// is one, so that purging that name finds what a throwaway set aside.
func (m *Manager) asideDir(lot string) string {
	owner := m.Identity.ID()
	if !m.mayPersist() && m.throwaway != "" {
		owner = m.throwaway
	}
	return filepath.Join(m.asideRoot(), owner+"-"+lot)
}

// setAside records a lot, if it has anything, and returns a notice that says what it is.
func (m *Manager) setAside(lot string, a setAside, what string) (notices []string, err error) {
	if a.Dirs == nil && a.Volumes == nil {
		return nil, nil
	}
	a.Version = setAsideVersion
	path := filepath.Join(m.asideDir(lot), setAsideFile)
	if !exists(path) { // or else an earlier try has listed more than is left to see
		err = m.writeJSON(path, a)
	}
	return []string{fmt.Sprintf("%s are set aside in %s", what, a)}, err
}

// setAsideArchives moves a directory of archives to a new lot, and returns where.
func (m *Manager) setAsideArchives(dir string) (string, error) {
	lot := m.asideDir(newID())
	return lot, cmp.Or(os.MkdirAll(m.asideRoot(), 0o700), m.rename(dir, lot))
}

// asideLots lists the directories of the lots whose names start with prefix.
func (m *Manager) asideLots(prefix string) (dirs []string) {
	entries, _ := os.ReadDir(m.asideRoot())
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			dirs = append(dirs, filepath.Join(m.asideRoot(), entry.Name()))
		}
	}
	return dirs
}

// readLot returns what a lot still holds. The user may have deleted some of it.
func readLot(dir string) (setAside, error) {
	var a setAside
	err := readStored(filepath.Join(dir, setAsideFile), setAsideVersion, &a)
	if errors.Is(err, fs.ErrNotExist) {
		return setAside{Dirs: []string{dir}}, nil
	}
	a.Dirs = slices.DeleteFunc(a.Dirs, func(dir string) bool { return !exists(dir) })
	return a, err
}

// purgeAside deletes all that has been set aside from the sandbox, and its trash.
func (m *Manager) purgeAside(ctx context.Context) error {
	ctx, unlock, err := m.trashLock(m.Identity.ID()).Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	for _, lot := range m.asideLots(m.Identity.ID() + "-") {
		if err := m.deleteLot(ctx, lot); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) deleteLot(ctx context.Context, lot string) error {
	a, err := readLot(lot)
	if err == nil {
		err = m.removeTrees(ctx, a.Dirs...)
	}
	if err == nil && a.Volumes != nil {
		err = m.removeVolumes(ctx, a.Volumes)
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(lot)
}
