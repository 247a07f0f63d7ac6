package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// makeOwnDirs makes the sources of hutch's own binds, and returns those that
// were not there. The parent is private, since what is in it may be open to all.
func makeOwnDirs(parent string, own []engine.Mount) (made []string, err error) {
	add := func(dir string, mode fs.FileMode) {
		if _, statErr := os.Stat(dir); statErr != nil && err == nil {
			err = os.MkdirAll(dir, mode)
			made = append(made, dir)
		}
	}
	add(parent, 0o700)
	for _, m := range own {
		if m.Kind == engine.Bind {
			add(m.Source, 0o755)
		}
	}
	return made, err
}

// hasFiles reports whether a PersistDir holds anything, or may.
func hasFiles(persistDir string) bool {
	for _, name := range persistentNames {
		if hasEntries(filepath.Join(persistDir, name)) {
			return true
		}
	}
	return false
}

// hasEntries reports whether a directory holds anything, or may.
func hasEntries(dir string) bool {
	entries, err := firstEntries(dir)
	return len(entries) > 0 || errors.Is(err, fs.ErrPermission)
}

func firstEntries(dir string) ([]fs.DirEntry, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ReadDir(32)
}

// checkMounts makes sure that each bind shows the host's files. An engine in a
// virtual machine or another container may have a different directory at the
// same path, and mounts that without complaint.
func checkMounts(ctx context.Context, conn *Conn, plan *spec.Plan, facts engine.Facts) error {
	for _, m := range plan.Spec.Mounts {
		// A remote engine's volumes are meant to be its own paths.
		if m.Kind != engine.Bind || facts.Remote && m.Target != plan.HostDirMount {
			continue
		}
		if !shows(ctx, conn, m) {
			return fmt.Errorf("%w: %s is another directory where the engine runs", engine.ErrNoSource, m.Source)
		}
	}
	return nil
}

// shows is false only if the container is known to lack something of the source's.
func shows(ctx context.Context, conn *Conn, m engine.Mount) bool {
	stat := func(name string) (*wire.Reply, error) {
		return conn.Link.Call(ctx, wire.Request{Op: wire.OpStat, System: true, Path: wire.Text(path.Join(m.Target, name))})
	}
	if info, err := os.Stat(m.Source); err != nil {
		return true
	} else if !info.IsDir() {
		reply, err := stat("")
		return err != nil || len(reply.Files) != 1 || !reply.Files[0].Mode.IsDir()
	}
	entries, _ := firstEntries(m.Source)
	checked := 0
	for _, entry := range entries {
		if checked < 4 && (entry.IsDir() || entry.Type().IsRegular()) {
			checked++
			_, err := stat(entry.Name())
			if _, still := os.Lstat(filepath.Join(m.Source, entry.Name())); errors.Is(err, fs.ErrNotExist) && still == nil {
				return false
			}
		}
	}
	if checked > 0 {
		return true
	}
	probe, err := os.CreateTemp(m.Source, ".hutch-probe-")
	if err != nil {
		return true
	}
	probe.Close()
	defer os.Remove(probe.Name())
	_, err = stat(filepath.Base(probe.Name()))
	return !errors.Is(err, fs.ErrNotExist)
}
