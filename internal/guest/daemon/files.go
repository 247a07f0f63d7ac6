//go:build linux

package daemon

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// defaultSession is the session whose directory relative paths start from.
const defaultSession = "default"

func (d *daemon) answerFile(s *wire.Stream, req *wire.Request) (reply *wire.Reply, err error) {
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
	path, to := resolve(req.Path), string(req.To)
	if req.Op == wire.OpMove || req.Op == wire.OpCopy {
		to = resolve(req.To)
	}
	ctx, cancel := streamContext(d.stopping, s)
	defer cancel()
	options := tree.Options{Exact: req.System, Keep: req.Keep, Context: ctx}
	options.Lost = func(sentence string) { reply.Notices = addNotice(reply.Notices, sentence) }
	for _, skip := range req.Skip {
		options.Skip = append(options.Skip, string(skip))
	}

	reply = &wire.Reply{}
	act := func() error {
		switch req.Op {
		case wire.OpRead:
			reply = nil
			return sendFile(s, path)
		case wire.OpWrite:
			return writeFile(path, d.upload(s, req))
		case wire.OpStat:
			info, err := os.Stat(path)
			if err == nil {
				reply.Files = []wire.File{describeFile(info)}
			}
			return err
		case wire.OpList:
			return sendListing(s, path)
		case wire.OpMove:
			return move(path, to)
		case wire.OpRemove:
			return remove(path, req.Recursive)
		case wire.OpPack:
			reply = nil
			options.Lost = func(sentence string) { s.Send(wire.Notice, []byte(oneLine(sentence))) }
			return sendTree(s.Pipe(), path, options)
		case wire.OpCopy:
			if !req.System {
				return wire.Failure(fs.ErrPermission, "only the host itself may ask for an exact copy")
			}
			options.Workers = d.copyWorkers()
			runtime.GOMAXPROCS(options.Workers)
			defer runtime.GOMAXPROCS(1)
			return tree.Copy(path, to, options)
		case wire.OpUnpack:
			if req.Clear {
				if err := tree.Empty(path, options.Skip); err != nil {
					return err
				}
			}
			return tree.Unpack(d.upload(s, req), path, to, options)
		}
		return errors.ErrUnsupported
	}
	// Acting as another user takes a thread for as long as the transfer lasts.
	if user.UID == 0 && user.GID == 0 && proc.Self().UID == 0 && len(user.Groups) == 0 {
		err = act()
	} else {
		err = proc.As(user, act)
	}
	return reply, err
}

// copyWorkers is how many threads a copy may use. At the pids limit, the need for one
// more thread would abort the guest.
func (d *daemon) copyWorkers() int {
	if d.gauge.Below(2 * roomToEnter) {
		return 1
	}
	return min(runtime.NumCPU(), 4)
}

func describeFile(info fs.FileInfo) wire.File {
	return wire.File{Name: wire.Text(info.Name()), Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime().UnixNano()}
}

func sendFile(s *wire.Stream, path string) error {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err = cmp.Or(err, mustBeRegular(info)); err != nil {
		return &fs.PathError{Op: "read", Path: path, Err: err}
	}
	s.SendMessage(wire.Reply{})
	buf := buffers.Get().(*[wire.MaxFrame]byte)
	defer buffers.Put(buf)
	if _, err := io.CopyBuffer(s.Pipe(), struct{ io.Reader }{f}, buf[:]); err != nil {
		return err
	}
	return s.Send(wire.End, nil)
}

func mustBeRegular(info fs.FileInfo) error {
	switch {
	case info == nil || info.Mode().IsRegular():
		return nil
	case info.IsDir():
		return syscall.EISDIR
	}
	return tree.ErrSpecial
}

func sendListing(s *wire.Stream, path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		infos, err := dir.Readdir(512)
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		var batch wire.Reply
		for _, info := range infos {
			batch.Files = append(batch.Files, describeFile(info))
		}
		if err := s.SendMessage(batch); err != nil {
			return err
		}
	}
}

func sendTree(pipe *wire.Pipe, path string, options tree.Options) error {
	w := bufio.NewWriterSize(pipe, wire.MaxFrame)
	if err := tree.Pack(w, path, options); err != nil {
		return err
	}
	return cmp.Or(w.Flush(), pipe.CloseWrite())
}

func remove(path string, recursive bool) error {
	info, err := os.Lstat(path)
	if err != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: errors.Unwrap(err)}
	}
	if recursive && info.IsDir() {
		if root, _ := os.Stat("/"); os.SameFile(info, root) {
			return &fs.PathError{Op: "remove", Path: path, Err: fs.ErrInvalid}
		}
		return os.RemoveAll(path)
	}
	return os.Remove(path)
}

// move is a rename that makes the parents, and that works between mounts.
func move(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return &fs.PathError{Op: "move", Path: from, Err: errors.Unwrap(err)}
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(to)), 0o777); err != nil {
		return err
	}
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	temp := filepath.Join(filepath.Dir(filepath.Clean(to)), tree.TempName())
	defer os.RemoveAll(temp)
	if err := tree.Duplicate(from, temp, info); err != nil {
		return err
	}
	if err := os.Rename(temp, to); err != nil {
		return &fs.PathError{Op: "move to", Path: to, Err: errors.Unwrap(err)}
	}
	return os.RemoveAll(from)
}
