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
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

const stagingVersion = 1

// A staging is a persistent sandbox's next files, from a snapshot or a fork, while
// they are built beside the present ones. It is saved before each step that it
// describes, so the next process can finish or undo what a killed one began.
//
// New directories are filled under other names, and swapped with the real ones
// just before the new container starts. New volumes are a new generation. All of it
// becomes the sandbox's when a record with that generation is saved.
type staging struct {
	Version int    `json:"version"`
	Scope   string `json:"scope"`
	Name    string `json:"name"`
	// Generation is that of the new volumes, and ends the names of the directories.
	Generation string      `json:"generation"`
	Dirs       []stagedDir `json:"dirs,omitzero"`
	// Swapped is when the directories began to change places, or zero.
	Swapped time.Time `json:"swapped,omitzero"`
	// Replaced has the directories and volumes that the user asked to have replaced.
	// Any others that are in the way are set aside, and not deleted.
	Replaced []string `json:"replaced,omitzero"`
	// Committed says that the record has been saved. A throwaway has no other sign.
	Committed bool `json:"committed,omitzero"`

	manager *Manager
	filled  time.Time // when a helper last wrote to the new directories
}

// fileClockTick allows for a file's time, which comes from a clock that ticks less often than time.Now's.
const fileClockTick = 10 * time.Millisecond

// A stagedDir is a persistent directory that is getting new content.
type stagedDir struct {
	Target string `json:"target"`
	Path   string `json:"path"` // with no links in it
}

// The three names of a directory share a parent. Moving it to another would take
// the right to write in it, which the host's user may lack.
func (s *staging) newPath(d stagedDir) string { return d.Path + ".new-" + s.Generation }
func (s *staging) oldPath(d stagedDir) string { return d.Path + ".old-" + s.Generation }

// stagingPath goes by the name, as the persistent files do, for a throwaway too.
func (m *Manager) stagingPath() string { return m.enginePath(m.Identity.ID(), "staging") }

// newStaging describes the replacement of was's persistent files. The caller has
// the lock of the sandbox's name.
func (m *Manager) newStaging(was *Record) *staging {
	s := &staging{Version: stagingVersion, Scope: m.Identity.Scope(), Name: m.Identity.Name, Generation: newID(), manager: m}
	for _, p := range m.places(was) {
		if p.dir != "" {
			s.Replaced = append(s.Replaced, spec.RealPath(p.dir))
		} else if p.volume != "" {
			s.Replaced = append(s.Replaced, p.volume)
		}
	}
	return s
}

func (s *staging) save() error { return s.manager.writeJSON(s.manager.stagingPath(), s) }

// has reports whether the place at target is among the staged directories.
func (s *staging) has(target string) bool {
	return s != nil && slices.ContainsFunc(s.Dirs, func(d stagedDir) bool { return d.Target == target })
}

// fill makes a new directory beside each of the places, and calls write for each
// with a helper that sees it at dst. sources, if any, has one directory for each
// place, which the helper sees at src. After an error the new directories are gone.
func (s *staging) fill(ctx context.Context, places []place, sources []string, write func(l *link.Link, p place, src, dst wire.Text) error) error {
	if len(places) == 0 {
		return nil
	}
	before := len(s.Dirs)
	var dirs []string
	for _, p := range places {
		d := stagedDir{p.target, spec.RealPath(p.dir)}
		s.Dirs, dirs = append(s.Dirs, d), append(dirs, s.newPath(d))
	}
	err := s.save()
	for _, dir := range dirs {
		if err == nil {
			// The parent is private, since what is in it may be open to all.
			err = cmp.Or(os.MkdirAll(filepath.Dir(dir), 0o700), os.Mkdir(dir, 0o755))
		}
	}
	if err == nil {
		err = s.manager.withHelper(ctx, s.Generation, append(binds(dirs, false), binds(sources, true)...), func(l *link.Link) error {
			for n, p := range places {
				if err := write(l, p, helperMount(len(places)+n), helperMount(n)); err != nil {
					return fmt.Errorf("cannot fill %s: %w", p.target, err)
				}
			}
			return nil
		})
	}
	s.filled = time.Now()
	if err != nil {
		ctx, cancel := lingering(ctx)
		defer cancel()
		if removeErr := s.manager.removeTrees(ctx, dirs...); removeErr != nil {
			return fmt.Errorf("%v; and then: %w", err, removeErr)
		}
		s.Dirs = s.Dirs[:before]
	}
	return err
}

// swap gives the new directories the real names. A container that runs on the
// old ones keeps them, because a mount follows its directory.
func (s *staging) swap() error {
	if len(s.Dirs) == 0 || !s.Swapped.IsZero() {
		return nil
	}
	time.Sleep(fileClockTick - time.Since(s.filled)) // or changedSince would take the helper's files for the user's
	s.Swapped = time.Now()
	if err := s.save(); err != nil {
		s.Swapped = time.Time{}
		return err
	}
	for _, d := range s.Dirs {
		err := s.manager.rename(d.Path, s.oldPath(d))
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = s.manager.rename(s.newPath(d), d.Path)
		}
		if err != nil {
			return fmt.Errorf("cannot put the new files in place: %w; if that directory is a mount point, mount its parent in its place", err)
		}
	}
	return nil
}

// swapBack gives the old directories their names again. Any step may have been
// done already, or never been needed.
func (s *staging) swapBack() (notices []string, err error) {
	m := s.manager
	var aside setAside
	var unused []stagedDir
	for _, d := range s.Dirs {
		if !exists(s.newPath(d)) {
			err = m.rename(d.Path, s.newPath(d))
		}
		// Someone may have made the directory afresh, between the two renames.
		found := d.Path + ".found-" + s.Generation
		if err == nil && exists(s.oldPath(d)) && exists(d.Path) {
			err = m.rename(d.Path, found)
		}
		if err == nil && exists(s.oldPath(d)) {
			err = m.rename(s.oldPath(d), d.Path)
		}
		if err != nil {
			return nil, err
		}
		if exists(found) {
			aside.Dirs = append(aside.Dirs, found)
		}
		if hasEntries(s.newPath(d)) && changedSince(s.newPath(d), s.Swapped) {
			aside.Dirs = append(aside.Dirs, s.newPath(d))
		} else {
			unused = append(unused, d)
		}
	}
	if notices, err = m.setAside(s.Generation, aside, "files that were written during a restore that did not finish"); err != nil {
		return nil, err
	}
	s.Dirs, s.Swapped = unused, time.Time{}
	return notices, s.save()
}

// changedSince reports whether anything in dir has been written since then. It
// passes over what the host's user cannot reach, and so cannot have written.
func changedSince(dir string, then time.Time) (changed bool) {
	then, now := then.Add(-fileClockTick), time.Now()
	filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.ModTime().After(then) && !info.ModTime().After(now) {
			changed = true
			return fs.SkipAll
		}
		return nil
	})
	return changed
}

// undo leaves the present files as they were, and deletes the new ones. The new
// container has been removed.
func (s *staging) undo(ctx context.Context) (notices []string, err error) {
	m := s.manager
	// A killed process's helper may still be writing.
	if helper := m.helper(s.Generation); len(s.Dirs) > 0 {
		if err := m.Engine.Remove(ctx, helper.containerName(), true); err != nil {
			return nil, err
		}
		helper.forgetThrowaway()
	}
	if !s.Swapped.IsZero() {
		if notices, err = s.swapBack(); err != nil {
			return nil, err
		}
	}
	var dirs []string
	for _, d := range s.Dirs {
		dirs = append(dirs, s.newPath(d))
	}
	list, err := m.loadVolumeList()
	if err != nil {
		return nil, err
	}
	more, err := s.end(ctx, setAside{Dirs: dirs, Volumes: list.of(s.Generation)})
	os.Remove(m.ownDir()) // if it was made for the new files, and is now empty
	return append(notices, more...), err
}

// finish throws the old files away, or sets them aside. The old container has been removed.
func (s *staging) finish(ctx context.Context) (notices []string, err error) {
	m := s.manager
	var aside, unwanted setAside
	for _, d := range s.Dirs {
		if old := s.oldPath(d); slices.Contains(s.Replaced, d.Path) || !hasEntries(old) {
			unwanted.Dirs = append(unwanted.Dirs, old)
		} else {
			aside.Dirs = append(aside.Dirs, old)
		}
	}
	err = m.changeVolumeList(func(list *volumeList) (err error) {
		for _, name := range list.of(list.Generation) {
			if list.Generation != s.Generation && !slices.Contains(s.Replaced, name) {
				aside.Volumes = append(aside.Volumes, name)
			}
		}
		if notices, err = m.setAside(s.Generation, aside, "the files that an earlier sandbox of this name had kept"); err != nil {
			return err
		}
		if len(list.Volumes) > 0 {
			list.Generation = s.Generation
		}
		unwanted.Volumes = slices.DeleteFunc(slices.Clone(s.Replaced), func(name string) bool { _, listed := list.Volumes[name]; return !listed })
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := m.addTrash(s.Generation, unwanted.Dirs); err != nil {
		return nil, err
	}
	more, err := s.end(ctx, setAside{Volumes: unwanted.Volumes})
	return append(notices, more...), err
}

// end deletes the files that are not wanted, and then the staging itself. Files
// that cannot be deleted are set aside, so that they do not keep the sandbox shut.
func (s *staging) end(ctx context.Context, unwanted setAside) (notices []string, err error) {
	m := s.manager
	if err := cmp.Or(m.removeTrees(ctx, unwanted.Dirs...), m.removeVolumes(ctx, unwanted.Volumes)); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		if notices, err = m.setAside(s.Generation+"-undeleted", unwanted, fmt.Sprintf("files that could not be deleted (%v)", err)); err != nil {
			return nil, err
		}
	}
	if err := os.Remove(m.stagingPath()); !errors.Is(err, fs.ErrNotExist) {
		return notices, err
	}
	return notices, nil
}

// loadStaging returns nil if the sandbox has no staging.
func (m *Manager) loadStaging() (*staging, error) {
	s := &staging{manager: m}
	if err := readStored(m.stagingPath(), stagingVersion, s); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return s, nil
}

// recoverStaging finishes or undoes a staging whose process has died or failed.
// The caller has the lock of the sandbox's name, and has dealt with the containers.
func (m *Manager) recoverStaging(ctx context.Context) (notices []string, err error) {
	if !m.mayPersist() {
		return nil, nil
	}
	s, err := m.loadStaging()
	if s == nil {
		return nil, err
	}
	named := m.Named(m.Identity.Name)
	if m.throwaway != "" {
		if _, err := named.recoverContainers(ctx); err != nil {
			return nil, err
		}
	}
	r, err := named.store().Load(nil)
	if err != nil && !s.Committed {
		return nil, err
	}
	if s.Committed || r != nil && r.Generation == s.Generation {
		return s.finish(ctx)
	}
	return s.undo(ctx)
}
