//go:build linux

package daemon

import (
	"os"
	"runtime"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/guest/worktree"
)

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
	var helpers []worktree.Helper
	if user, err := proc.Lookup(d.boot.User); err == nil && r.Op == wire.OpTreeList && r.WorkTree.Cache != "" {
		helpers = slices.Repeat([]worktree.Helper{func(work func()) {
			proc.As(user, func() error { work(); return nil })
		}}, d.copyWorkers()-1)
		runtime.GOMAXPROCS(len(helpers) + 1)
		defer runtime.GOMAXPROCS(1)
	}
	out := r.stream.Pipe()
	if err := worktree.Serve(ctx, top, r.Request, in, out, helpers...); err != nil {
		return nil, err
	}
	return nil, out.CloseWrite()
}
