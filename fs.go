package hutch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// FS returns the sandbox's files as its user sees them, rooted at "/": the name
// "etc/hosts" is /etc/hosts. It is also an [fs.ReadDirFS], an [fs.StatFS] and an
// [fs.ReadFileFS]. Its calls have no context, so only [Sandbox.Close] cuts them short.
func (s *Sandbox) FS() fs.FS { return sandboxFS{s} }

type sandboxFS struct{ sandbox *Sandbox }

// callFS calls one of the sandbox's methods on a name of an [fs.FS], and gives an
// error the form that io/fs asks for.
func callFS[T any](op, name string, method func(context.Context, string) (T, error)) (result T, err error) {
	if !fs.ValidPath(name) {
		return result, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	if result, err = method(context.Background(), path.Join("/", name)); err == nil {
		return result, nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return result, &fs.PathError{Op: op, Path: name, Err: err}
}

func (f sandboxFS) Stat(name string) (fs.FileInfo, error) { return f.stat("stat", name) }

func (f sandboxFS) stat(op, name string) (fs.FileInfo, error) {
	info, err := callFS(op, name, f.sandbox.Stat)
	if err != nil {
		return nil, err
	}
	named := info.(fileInfo)
	named.f.Name = wire.Text(path.Base(name))
	return named, nil
}

func (f sandboxFS) ReadFile(name string) ([]byte, error) {
	return callFS("read", name, f.sandbox.ReadFile)
}

func (f sandboxFS) ReadDir(name string) ([]fs.DirEntry, error) {
	infos, err := callFS("readdir", name, f.sandbox.ReadDir)
	var entries []fs.DirEntry
	for _, info := range infos {
		entries = append(entries, fs.FileInfoToDirEntry(info))
	}
	return entries, err
}

func (f sandboxFS) Open(name string) (fs.File, error) {
	info, err := f.stat("open", name)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return &openDir{fsys: f, name: name, info: info}, nil
	}
	content, err := callFS("open", name, f.sandbox.OpenFile)
	if err != nil {
		return nil, err
	}
	return openFile{content, info}, nil
}

type openFile struct {
	io.ReadCloser
	info fs.FileInfo
}

func (f openFile) Stat() (fs.FileInfo, error) { return f.info, nil }

// An openDir lists its directory at the first call of ReadDir.
type openDir struct {
	fsys   sandboxFS
	name   string
	info   fs.FileInfo
	listed bool
	unread []fs.DirEntry
}

func (d *openDir) Stat() (fs.FileInfo, error) { return d.info, nil }
func (d *openDir) Close() error               { return nil }

func (d *openDir) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: d.name, Err: syscall.EISDIR}
}

func (d *openDir) ReadDir(n int) ([]fs.DirEntry, error) {
	if !d.listed {
		entries, err := d.fsys.ReadDir(d.name)
		if err != nil {
			return nil, err
		}
		d.listed, d.unread = true, entries
	}
	if n > 0 && len(d.unread) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(d.unread) {
		n = len(d.unread)
	}
	entries := d.unread[:n:n]
	d.unread = d.unread[n:]
	return entries, nil
}
