//go:build linux

package daemon

import (
	"io"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/guest/files"
	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// defaultSession is the session whose directory relative paths start from.
const defaultSession = "default"

// A fileRequest is a request about files, with its paths made absolute.
type fileRequest struct {
	*wire.Request
	stream   *wire.Stream
	path, to string
	caller   *caller // only for E2B's requests
}

// A fileHandler is a handler whose user and paths have been worked out.
type fileHandler func(*daemon, fileRequest) (*wire.Reply, error)

// asUser calls h with the rights of the sandbox's user, or the guest's own if the
// request has System set. Relative paths start from the default session's directory.
func asUser(h fileHandler) handler {
	return func(d *daemon, s *wire.Stream, req *wire.Request) (reply *wire.Reply, err error) {
		user := proc.Self()
		if !req.System {
			if user, err = proc.Lookup(d.boot.User); err != nil {
				return nil, err
			}
		}
		resolve := func(path wire.Text) string {
			dir := "/"
			if !filepath.IsAbs(string(path)) {
				dir = d.sessionDir(defaultSession)
			}
			return d.resolve(string(path), dir, user)
		}
		r := fileRequest{Request: req, stream: s, path: resolve(req.Path)}
		if req.Op == wire.OpMove || req.Op == wire.OpCopy { // for OpUnpack, To is only a name
			r.to = resolve(req.To)
		}
		// Acting as another user takes a thread for as long as the transfer lasts.
		if user.UID == 0 && user.GID == 0 && proc.Self().UID == 0 && len(user.Groups) == 0 {
			return h(d, r)
		}
		err = proc.As(user, func() error {
			reply, err = h(d, r)
			return err
		})
		return reply, err
	}
}

func (d *daemon) readFile(r fileRequest) (*wire.Reply, error) {
	f, err := files.Open(r.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r.stream.SendMessage(wire.Reply{})
	buf := buffers.Get().(*[wire.MaxFrame]byte)
	defer buffers.Put(buf)
	if _, err := io.CopyBuffer(r.stream.Pipe(), struct{ io.Reader }{f}, buf[:]); err != nil {
		return nil, err
	}
	return nil, r.stream.Send(wire.End, nil)
}

func (d *daemon) writeFile(r fileRequest) (*wire.Reply, error) {
	return &wire.Reply{}, files.Write(r.path, d.upload(r.stream, r.Request), files.WriteOptions{TempDir: "/tmp"})
}

func (d *daemon) statFile(r fileRequest) (*wire.Reply, error) {
	file, err := files.Stat(r.path)
	return &wire.Reply{Files: []wire.File{file}}, err
}

func (d *daemon) listDir(r fileRequest) (*wire.Reply, error) {
	return &wire.Reply{}, files.List(r.path, func(batch []wire.File) error { return r.stream.SendMessage(wire.Reply{Files: batch}) })
}

func (d *daemon) mkdirAll(r fileRequest) (*wire.Reply, error) {
	return &wire.Reply{}, os.MkdirAll(r.path, 0o777)
}

func (d *daemon) moveFile(r fileRequest) (*wire.Reply, error) {
	return &wire.Reply{}, files.Move(r.path, r.to)
}

func (d *daemon) removeFile(r fileRequest) (*wire.Reply, error) {
	return &wire.Reply{}, files.Remove(r.path, r.Recursive)
}
