//go:build linux

package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/tree"
)

// Remove deletes a file, a link or a directory. It refuses to empty the root.
func Remove(path string, recursive bool) error {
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

// Move is a rename that makes the parents, and that works between mounts.
func Move(from, to string) error {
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

// MakeDirs makes dir and its parents, and calls created with each that is new.
func MakeDirs(dir string, created func(path string)) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDirs(filepath.Dir(dir), created); err != nil {
		return err
	}
	err := os.Mkdir(dir, 0o755)
	if err == nil {
		created(dir)
	} else if info, _ := os.Stat(dir); info != nil && info.IsDir() {
		return nil // another request was quicker
	}
	return err
}
