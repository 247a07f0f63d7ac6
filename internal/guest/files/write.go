//go:build linux

package files

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// WriteOptions vary Write.
type WriteOptions struct {
	// InPlace writes to the file itself and makes no other name beside it, so that a
	// watcher sees a write to that name alone. The file's labels become Labels, and
	// Created, which must be set, is called with each file and directory that is new.
	InPlace bool
	Labels  map[string]string
	Created func(path string)
	// TempDir is where the content waits if it cannot wait beside the file.
	TempDir string
}

// Write gives a file all of content. Content that is cut short, or that the disk has
// no room for, changes nothing. Write makes the parents, writes through links, and
// keeps the mode and the owner.
func Write(path string, content io.Reader, o WriteOptions) error {
	err := write(followLinks(path), content, o)
	if _, worded := err.(*wire.Error); err == nil || worded {
		return err
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // without the name of the temporary file
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}

// followLinks is where a link leads, whether or not anything is there.
func followLinks(path string) string {
	for range 40 {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(path); !filepath.IsAbs(target) {
			target = dir + target
		}
		path = target
	}
	return path
}

func write(path string, content io.Reader, o WriteOptions) error {
	old, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if strings.HasSuffix(path, "/") {
		return syscall.EISDIR
	}
	if old != nil {
		// A rename would not ask whether the user may write to this file.
		if err := mustBeWritable(path, old); err != nil {
			return err
		}
	}
	var temp *os.File
	if !o.InPlace {
		if temp, err = createBeside(path, old); err != nil && old == nil {
			return err
		}
	}
	if temp == nil {
		whole, size, err := spool(content, o.TempDir)
		if err != nil {
			return err
		}
		defer whole.Close()
		return overwrite(path, old == nil, whole, size, o)
	}

	defer os.Remove(temp.Name())
	defer temp.Close()
	size, err := io.Copy(temp, content)
	if err != nil {
		return err
	}
	if old == nil {
		return os.Rename(temp.Name(), path)
	}
	stat := old.Sys().(*syscall.Stat_t)
	if stat.Nlink == 1 && temp.Chown(int(stat.Uid), int(stat.Gid)) == nil &&
		temp.Chmod(old.Mode()) == nil && os.Rename(temp.Name(), path) == nil {
		return nil
	}
	// The file is a mount point, has other names, or is another user's.
	temp.Seek(0, io.SeekStart)
	return overwrite(path, false, temp, size, o)
}

func mustBeWritable(path string, info fs.FileInfo) error {
	if err := mustBeRegular(info); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	return f.Close()
}

// createBeside makes the temporary file that is to take the place of path. It is
// private until it has the mode of the old file, if there is one.
func createBeside(path string, old fs.FileInfo) (*os.File, error) {
	dir, _ := filepath.Split(path)
	mode := fs.FileMode(0o600)
	if old == nil {
		mode = 0o666
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(dir+tree.TempName(), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

// spool takes in all of content: in memory if it is short, or else in a file in dir.
func spool(content io.Reader, dir string) (_ io.ReadCloser, size int64, err error) {
	const short = 64 << 10
	start, err := io.ReadAll(io.LimitReader(content, short))
	if err != nil || len(start) < short {
		return io.NopCloser(bytes.NewReader(start)), int64(len(start)), err
	}
	f, err := Nameless(dir)
	if err != nil {
		return nil, 0, err
	}
	if size, err = io.Copy(f, io.MultiReader(bytes.NewReader(start), content)); err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
	}
	return f, size, err
}

// Nameless makes a file on the disk of dir that goes when it is closed.
func Nameless(dir string) (*os.File, error) {
	os.MkdirAll(dir, 0o711)
	f, err := os.CreateTemp(dir, ".hutch-")
	if err == nil {
		os.Remove(f.Name())
	}
	return f, err
}

// overwrite puts content, which has all come, into the file itself.
func overwrite(path string, isNew bool, content io.Reader, size int64, o WriteOptions) error {
	if isNew {
		if err := MakeDirs(filepath.Dir(path), o.Created); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	if isNew {
		o.Created(path)
	}
	if err = cmp.Or(fill(f, content, size, o), f.Close()); err != nil && isNew {
		os.Remove(path)
	}
	return err
}

func fill(f *os.File, content io.Reader, size int64, o WriteOptions) error {
	old, err := f.Stat()
	if err != nil {
		return err
	}
	err = reserve(f, old, size)
	if err == nil && o.InPlace {
		err = writeLabels(f.Name(), o.Labels)
	}
	if err == nil {
		_, err = io.Copy(f, content)
	}
	if err != nil {
		size = old.Size() // which gives back the room that was reserved
	}
	if now, _ := f.Stat(); now != nil && now.Size() > size {
		return cmp.Or(err, f.Truncate(size))
	}
	return err
}

// reserve finds out that the disk is full before the old content has been spoilt. A
// file system that cannot reserve room is written to without.
func reserve(f *os.File, old fs.FileInfo, size int64) error {
	hasHoles := old.Sys().(*syscall.Stat_t).Blocks*512 < old.Size()
	if old.Size() == 0 || size <= old.Size() && !hasHoles {
		return nil
	}
	if err := syscall.Fallocate(int(f.Fd()), 0, 0, size); err == syscall.ENOSPC || err == syscall.EDQUOT {
		return err
	}
	return nil
}
