package sandbox

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// Copying the guest in is the slowest step of a start that hutch can avoid. So a
// throwaway on this machine has the guest mounted, read-only. A sandbox that
// lasts gets a copy: it must not depend on a cache, and takes a newer guest at
// each start.

// mountGuest adds the guest and its boot file to the plan, if they will serve.
func (m *Manager) mountGuest(ctx context.Context, r *Record, plan *spec.Plan, facts engine.Facts) {
	s := &plan.Spec
	local := runtime.GOOS == "linux" && !facts.Remote && !facts.SELinux && !facts.Snap && !facts.Remapped
	// Only root can make the guest's directories for itself.
	plain := s.User == "0:0" && !s.ReadOnly && !plan.Supervised && !r.Proxied()
	refused := exists(m.guestMountFailedMarker()) && !olderThan(m.guestMountFailedMarker(), 24*time.Hour)
	if !s.AutoRemove || s.Name != m.containerName() || !local || !plain || refused {
		return
	}
	program, err := m.guestFile(ctx, r.Image.Arch)
	if err != nil || os.MkdirAll(filepath.Dir(m.bootPath()), 0o700) != nil || os.WriteFile(m.bootPath(), nil, 0o600) != nil {
		return
	}
	s.Mounts = append(s.Mounts,
		engine.Mount{Kind: engine.Bind, Source: program, Target: wire.Program, ReadOnly: true},
		engine.Mount{Kind: engine.Bind, Source: m.bootPath(), Target: wire.BootFile, ReadOnly: true})
}

// comparedGuests has how each file looked when this process found that it holds the guest.
var comparedGuests sync.Map

func isUnchanged(was, now fs.FileInfo) bool {
	return os.SameFile(was, now) && was.Size() == now.Size() && was.Mode() == now.Mode() && was.ModTime().Equal(now.ModTime())
}

// guestFile returns the path of a file that holds the guest.
func (m *Manager) guestFile(ctx context.Context, arch string) (string, error) {
	program, err := m.guests.Get(ctx, arch)
	if err != nil {
		return "", err
	}
	path := filepath.Join(m.Dirs.Cache, "lent", "guest-"+arch+"-"+guestbin.Checksum(program))
	info, _ := os.Stat(path)
	if was, ok := comparedGuests.Load(path); ok && info != nil && isUnchanged(was.(fs.FileInfo), info) {
		return path, nil
	} else if there, _ := os.ReadFile(path); info != nil && bytes.Equal(there, program) {
		comparedGuests.Store(path, info)
		return path, os.Chmod(path, 0o755)
	}
	// Of processes that race, only the first may put one there: an engine cannot
	// mount a file that is being replaced.
	draft := path + "." + newID()
	defer os.Remove(draft)
	if err := cmp.Or(home.WriteFile(draft, program), os.Chmod(draft, 0o755)); err != nil {
		return "", err
	}
	if os.Link(draft, path) != nil {
		if there, _ := os.ReadFile(path); !bytes.Equal(there, program) {
			return path, os.Rename(draft, path)
		}
	}
	return path, nil
}

// bootPath is the file that is mounted at wire.BootFile.
func (m *Manager) bootPath() string { return m.enginePath(m.ID(), "boot") }

// guestMountFailedMarker is a file that says that the engine could not run a mounted guest.
func (m *Manager) guestMountFailedMarker() string {
	return filepath.Join(m.Dirs.Cache, filepath.Base(m.enginePath("engine", "unlent")))
}

func (r *Record) guestMounted() bool { return r.mounted(wire.BootFile) }

// installMounted is install for a container that has its guest mounted.
func (m *Manager) installMounted(ctx context.Context, id string, boot []byte, why occasion) error {
	if why != whileRunning {
		return os.WriteFile(m.bootPath(), boot, 0o600)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: strings.TrimPrefix(wire.RoomRequest, "/"), Mode: 0o644})
	return cmp.Or(w.Close(), m.Engine.CopyIn(ctx, id, "/", &archive))
}
