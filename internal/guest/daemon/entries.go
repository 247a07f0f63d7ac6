//go:build linux

package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/files"
	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// The handlers here answer E2B's requests about files.

// forCaller calls h with the guest's rights. Relative paths start from the directory of
// the request's Caller, who is given whatever h makes.
func forCaller(h fileHandler) handler {
	return func(d *daemon, s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
		c, err := d.findCaller(req.Caller)
		if err != nil {
			return nil, err
		}
		return h(d, fileRequest{Request: req, stream: s, path: c.resolve(req.Path), to: c.resolve(req.To), caller: c})
	}
}

func entryReply(path string) (*wire.Reply, error) {
	entry, err := files.Describe(path, proc.ReadAccounts())
	return &wire.Reply{Outcome: wire.Outcome{Entries: []wire.Entry{entry}}}, err
}

func (d *daemon) describeEntry(r fileRequest) (*wire.Reply, error) { return entryReply(r.path) }

func (d *daemon) walkEntries(r fileRequest) (*wire.Reply, error) {
	return &wire.Reply{}, files.Walk(r.path, r.Depth, func(batch []wire.Entry) error {
		return r.stream.SendMessage(wire.Reply{Outcome: wire.Outcome{Entries: batch}})
	})
}

func (d *daemon) makeDirEntry(r fileRequest) (*wire.Reply, error) {
	if info, _ := os.Stat(r.path); info != nil && info.IsDir() {
		return nil, &fs.PathError{Op: "mkdir", Path: r.path, Err: fs.ErrExist}
	}
	if err := files.MakeDirs(r.path, r.caller.give); err != nil {
		return nil, err
	}
	return entryReply(r.path)
}

func (d *daemon) renameEntry(r fileRequest) (*wire.Reply, error) {
	if _, err := os.Lstat(r.path); err != nil {
		return nil, err
	}
	if err := files.MakeDirs(filepath.Dir(r.to), r.caller.give); err != nil {
		return nil, err
	}
	if err := files.Move(r.path, r.to); err != nil {
		return nil, err
	}
	return entryReply(r.to)
}

func (d *daemon) deleteEntry(r fileRequest) (*wire.Reply, error) {
	if err := files.Remove(r.path, true); !errors.Is(err, fs.ErrNotExist) {
		return &wire.Reply{}, err
	}
	return &wire.Reply{}, nil
}

func (d *daemon) storeEntry(r fileRequest) (*wire.Reply, error) {
	if strings.HasSuffix(string(r.Path), "/") {
		return nil, &fs.PathError{Op: "write", Path: r.path + "/", Err: syscall.EISDIR}
	}
	o := files.WriteOptions{InPlace: true, Labels: r.Labels, Created: r.caller.give, TempDir: wire.VarDir}
	if err := files.Write(r.path, d.upload(r.stream, r.Request), o); err != nil {
		return nil, err
	}
	return entryReply(r.path)
}
