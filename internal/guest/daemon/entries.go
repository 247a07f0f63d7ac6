//go:build linux

package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// batchSize keeps a reply under wire.MaxReply, however long the paths and labels.
const batchSize = 16

func (d *daemon) answerEntry(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	c, err := d.findCaller(req.Caller)
	if err != nil {
		return nil, err
	}
	path := c.resolve(req.Path)
	switch req.Op {
	case wire.OpFetch:
		return nil, sendFile(s, path)
	case wire.OpWalk:
		return &wire.Reply{}, sendEntries(s, path, req.Depth)
	case wire.OpDelete:
		if err := remove(path, true); !errors.Is(err, fs.ErrNotExist) {
			return &wire.Reply{}, err
		}
		return &wire.Reply{}, nil
	case wire.OpMakeDir:
		if info, _ := os.Stat(path); info != nil && info.IsDir() {
			return nil, &fs.PathError{Op: "mkdir", Path: path, Err: fs.ErrExist}
		}
		err = c.makeDirs(path)
	case wire.OpRename:
		from := path
		path = c.resolve(req.To)
		if _, err = os.Lstat(from); err == nil {
			err = c.makeDirs(filepath.Dir(path))
		}
		if err == nil {
			err = move(from, path)
		}
	case wire.OpStore:
		if strings.HasSuffix(string(req.Path), "/") {
			return nil, &fs.PathError{Op: "write", Path: path + "/", Err: syscall.EISDIR}
		}
		err = c.store(path, d.upload(s, req), req.Labels)
	}
	if err != nil {
		return nil, err
	}
	entry, err := describeEntry(path, proc.ReadAccounts())
	return &wire.Reply{Outcome: wire.Outcome{Entries: []wire.Entry{entry}}}, err
}

func describeEntry(path string, accounts proc.Accounts) (wire.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return wire.Entry{}, err
	}
	entry := wire.Entry{File: describeFile(info), Path: wire.Text(path), Labels: readLabels(path)}
	stat := info.Sys().(*syscall.Stat_t)
	entry.Owner, entry.Group = accounts.Names(stat.Uid, stat.Gid)
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			target, _ = os.Readlink(path)
		}
		entry.Target = wire.Text(target)
		if info, err := os.Stat(path); err == nil {
			entry.TargetMode = new(info.Mode())
		}
	}
	return entry, nil
}

// sendEntries lists what is up to depth levels under root, each directory before
// its content. It follows a link only if that is root.
func sendEntries(s *wire.Stream, root string, depth int) error {
	accounts := proc.ReadAccounts()
	var batch wire.Reply
	flush := func() error {
		if len(batch.Entries) == 0 {
			return nil
		}
		defer func() { batch.Entries = batch.Entries[:0] }()
		return s.SendMessage(batch)
	}
	var walk func(dir string, depth int) error
	walk = func(dir string, depth int) error {
		children, err := os.ReadDir(dir)
		if dir != root && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
			return nil
		}
		for i := 0; i < len(children) && err == nil; i++ {
			entry, gone := describeEntry(filepath.Join(dir, children[i].Name()), accounts)
			if gone != nil {
				continue
			}
			if batch.Entries = append(batch.Entries, entry); len(batch.Entries) == batchSize {
				err = flush()
			}
			if err == nil && depth > 1 && entry.Mode.IsDir() {
				err = walk(string(entry.Path), depth-1)
			}
		}
		return err
	}
	if err := walk(root, depth); err != nil {
		return err
	}
	return flush()
}
