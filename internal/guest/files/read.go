//go:build linux

// Package files reads, writes and moves files for the guest. It acts with the rights
// of the calling thread, and knows nothing of sessions or streams.
package files

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// Open opens a regular file for reading. It never waits, as opening a FIFO would.
func Open(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err = cmp.Or(err, mustBeRegular(info)); err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return f, nil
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

// Stat describes a file, following links.
func Stat(path string) (wire.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return wire.File{}, err
	}
	return fileOf(info), nil
}

func fileOf(info fs.FileInfo) wire.File {
	return wire.File{Name: wire.Text(info.Name()), Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime().UnixNano()}
}

// List gives send what is in a directory, in batches and in no order.
func List(path string, send func([]wire.File) error) error {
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
		var batch []wire.File
		for _, info := range infos {
			batch = append(batch, fileOf(info))
		}
		if err := send(batch); err != nil {
			return err
		}
	}
}
