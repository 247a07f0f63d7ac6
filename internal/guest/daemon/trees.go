//go:build linux

package daemon

import (
	"bufio"
	"cmp"
	"context"
	"io/fs"
	"runtime"

	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// treeOptions are the options that a request asks for. What an exact copy cannot
// keep becomes a notice in reply.
func treeOptions(ctx context.Context, r fileRequest, reply *wire.Reply) tree.Options {
	o := tree.Options{Exact: r.System, Keep: r.Keep, KeepTop: r.KeepTop, Skip: wire.Strings(r.Skip), Context: ctx}
	o.Lost = func(sentence string) { reply.Notices = addNotice(reply.Notices, sentence) }
	if r.Owner != nil {
		o.Owner = &[2]int{r.Owner.UID, r.Owner.GID}
	}
	return o
}

func (d *daemon) pack(r fileRequest) (*wire.Reply, error) {
	ctx, cancel := streamContext(d.stopping, r.stream)
	defer cancel()
	o := treeOptions(ctx, r, nil)
	o.Lost = func(sentence string) { r.stream.Send(wire.Notice, []byte(oneLine(sentence))) }
	pipe := r.stream.Pipe()
	w := bufio.NewWriterSize(pipe, wire.MaxFrame)
	if err := tree.Pack(w, r.path, o); err != nil {
		return nil, err
	}
	return nil, cmp.Or(w.Flush(), pipe.CloseWrite())
}

func (d *daemon) unpack(r fileRequest) (*wire.Reply, error) {
	ctx, cancel := streamContext(d.stopping, r.stream)
	defer cancel()
	reply := &wire.Reply{}
	o := treeOptions(ctx, r, reply)
	if r.Clear {
		if err := tree.Empty(r.path, o.Skip); err != nil {
			return nil, err
		}
	}
	return reply, tree.Unpack(d.upload(r.stream, r.Request), r.path, string(r.To), o)
}

func (d *daemon) copyDir(r fileRequest) (*wire.Reply, error) {
	if !r.System {
		return nil, wire.Failure(fs.ErrPermission, "only the host itself may ask for an exact copy")
	}
	ctx, cancel := streamContext(d.stopping, r.stream)
	defer cancel()
	reply := &wire.Reply{}
	o := treeOptions(ctx, r, reply)
	o.Workers = d.copyWorkers()
	runtime.GOMAXPROCS(o.Workers)
	defer runtime.GOMAXPROCS(1)
	return reply, tree.Copy(r.path, r.to, o)
}

// copyWorkers is how many threads a copy may use. At the pids limit, the need for one
// more thread would abort the guest.
func (d *daemon) copyWorkers() int {
	if d.gauge.Below(2 * roomToEnter) {
		return 1
	}
	return min(runtime.NumCPU(), 4)
}
