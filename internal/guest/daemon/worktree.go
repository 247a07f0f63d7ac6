//go:build linux

package daemon

import (
	"os"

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
	out := r.stream.Pipe()
	if err := worktree.Serve(ctx, top, r.Request, in, out); err != nil {
		return nil, err
	}
	return nil, out.CloseWrite()
}
