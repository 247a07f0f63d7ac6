//go:build linux

package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// BatchSize is how many entries fit in a reply, however long their paths and labels.
const BatchSize = 16

// Describe describes a file with its owners and labels, and does not follow a link.
func Describe(path string, accounts proc.Accounts) (wire.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return wire.Entry{}, err
	}
	entry := wire.Entry{File: fileOf(info), Path: wire.Text(path), Labels: readLabels(path)}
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

// Walk gives send what is up to depth levels under root, in batches, each directory
// before its content. It follows a link only if that is root.
func Walk(root string, depth int, send func([]wire.Entry) error) error {
	accounts := proc.ReadAccounts()
	var batch []wire.Entry
	var walk func(dir string, depth int) error
	walk = func(dir string, depth int) error {
		children, err := os.ReadDir(dir)
		if dir != root && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
			return nil
		}
		for i := 0; i < len(children) && err == nil; i++ {
			entry, gone := Describe(filepath.Join(dir, children[i].Name()), accounts)
			if gone != nil {
				continue
			}
			if batch = append(batch, entry); len(batch) == BatchSize {
				err, batch = send(batch), nil
			}
			if err == nil && depth > 1 && entry.Mode.IsDir() {
				err = walk(string(entry.Path), depth-1)
			}
		}
		return err
	}
	if err := walk(root, depth); err != nil || len(batch) == 0 {
		return err
	}
	return send(batch)
}
