//go:build linux

package daemon

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/guest/worktree"
)

// The guest collects garbage early, to stay small. A listing keeps much of what it
// allocates until it ends, so early collections would only slow it down.
const gcPercent, listingGCPercent = 50, 300

// serveWorkTree answers the requests about a project's files.
func (d *daemon) serveWorkTree(r fileRequest) (*wire.Reply, error) {
	ctx, cancel := streamContext(d.stopping, r.stream)
	defer cancel()
	in := d.upload(r.stream, &wire.Request{System: r.Op != wire.OpTreeWrite}) // only a write has entered the gate
	if r.Op == wire.OpTreeWrite {
		if err := os.MkdirAll(r.path, 0o777); err != nil {
			return nil, err
		}
	}
	top, err := os.OpenRoot(r.path)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	// Only the listing of a whole project has a cache, and is long enough to share.
	var helpers []worktree.Helper
	if user, err := proc.Lookup(d.boot.User); err == nil && r.Op == wire.OpTreeList && r.WorkTree.Cache != "" {
		helpers = slices.Repeat([]worktree.Helper{func(work func()) {
			proc.As(user, func() error { work(); return nil })
		}}, d.copyWorkers()-1)
		runtime.GOMAXPROCS(len(helpers) + 1)
		defer runtime.GOMAXPROCS(1)
		debug.SetGCPercent(listingGCPercent)
		defer debug.SetGCPercent(gcPercent)
	}
	out := r.stream.Pipe()
	if err := worktree.Serve(ctx, top, r.Request, in, out, helpers...); err != nil {
		return nil, err
	}
	return nil, out.CloseWrite()
}

func (d *daemon) listMounts(r fileRequest) (*wire.Reply, error) {
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return nil, err
	}
	var records []byte
	for _, path := range mountsUnder(r.path, string(table)) {
		if !bypassed(filepath.Join(r.path, string(path))) {
			records = worktree.Append(records, worktree.File{Path: string(path)})
		}
	}
	out := r.stream.Pipe()
	if _, err := out.Write(records); err != nil {
		return nil, err
	}
	return nil, out.CloseWrite()
}

// bypassed reports whether a path that the table lists leads to no mount. gVisor goes on listing
// one whose mount point the host has replaced. A link cannot cross a mount, and that is checked
// before the rule against links to directories.
func bypassed(path string) bool {
	beside := filepath.Join(filepath.Dir(path), ".hutch-"+rand.Text())
	err := syscall.Link(path, beside)
	if err == nil {
		os.Remove(beside)
	}
	return err == nil || err == syscall.EPERM || err == syscall.ENOENT
}

func (d *daemon) giveNow(s *wire.Stream, _ *wire.Request) (*wire.Reply, error) {
	if d.giver != nil {
		d.giver.Sweep()
	}
	return nil, s.Pipe().CloseWrite()
}
