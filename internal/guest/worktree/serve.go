package worktree

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A task is one request.
type task struct {
	wire.WorkTree
	ctx     context.Context
	skip    []string
	top     *os.Root
	cursor  *Cursor
	out     *bufio.Writer
	buf     []byte
	began   time.Time
	helpers []Helper
}

// A Helper is called on a goroutine of its own, and calls work with the rights that the request has.
type Helper func(work func())

// Serve carries out one of the requests that wire/worktree.go describes, on the
// directory top. The request's Path is the caller's concern. The helpers share a listing.
func Serve(ctx context.Context, top *os.Root, req *wire.Request, in io.Reader, out io.Writer, helpers ...Helper) (err error) {
	t := &task{
		WorkTree: req.WorkTree, ctx: ctx, top: top, cursor: NewCursor(top),
		out: bufio.NewWriterSize(out, bufferSize), buf: make([]byte, bufferSize), began: time.Now(), helpers: helpers,
	}
	defer t.cursor.Close()
	for _, path := range req.Skip {
		t.skip = append(t.skip, string(path))
	}
	switch req.Op {
	case wire.OpTreeList:
		err = t.list()
	case wire.OpTreeDescribe:
		err = t.forEach(in, t.describe)
	case wire.OpTreeRead:
		err = t.forEach(in, t.read)
	case wire.OpTreeWrite:
		err = t.writeAll(in)
	case wire.OpTreeSample:
		_, err = t.sample(top, "")
	case wire.OpTreeClear:
		err = tree.Empty(top.Name(), append(t.skip, "lost+found"))
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return err
	}
	return t.out.Flush()
}

func (t *task) send(files []File) error {
	for _, f := range files {
		f.stamp = 0
		if _, err := t.out.Write(Append(t.out.AvailableBuffer(), f)); err != nil {
			return err
		}
	}
	return nil
}

// forEach calls answer for each path in the input that has a file. It reads all the paths
// first, because the host sends them before it reads.
func (t *task) forEach(in io.Reader, answer func(dir *os.Root, name, path string) error) error {
	data, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	wanted, err := Decode(data)
	if err != nil {
		return err
	}
	for _, f := range wanted {
		dir, name, err := t.cursor.Parent(f.Path, false)
		if err == nil {
			err = cmp.Or(t.ctx.Err(), answer(dir, name, f.Path))
		}
		if err != nil && !IsAbsent(err) {
			return Failure("read", f.Path, err)
		}
	}
	return nil
}

func (t *task) describe(dir *os.Root, name, path string) error {
	f, err := Describe(dir, name, t.SHA256, t.buf)
	if err != nil {
		return err
	}
	f.Path = path
	return t.send([]File{f})
}

func (t *task) read(dir *os.Root, name, path string) error {
	f, content, err := Open(dir, name)
	if err != nil {
		return err
	}
	defer content.Close()
	f.Path = path
	if err := t.send([]File{f}); err != nil {
		return err
	}
	if _, err = io.Copy(t.out, content); err == io.ErrUnexpectedEOF {
		return errChanged
	}
	return err
}

func (t *task) writeAll(in io.Reader) error {
	var written []File
	err := Receive(in, func(f File, content io.Reader) error {
		h := NewHash(t.SHA256, f.Size)
		if t.Cache != "" {
			content = io.TeeReader(content, h)
		}
		if err := t.write(f, content); err != nil || t.Cache == "" || f.Mode == Absent || f.Mode == Directory {
			return Failure("write", f.Path, err)
		}
		dir, name, err := t.cursor.Parent(f.Path, false)
		if err != nil {
			return Failure("write", f.Path, err)
		}
		if info, err := dir.Lstat(name); err == nil {
			now := describe(info)
			now.Path, now.Hash = f.Path, string(h.Sum(nil))
			written = append(written, now)
		}
		return nil
	})
	if err == nil {
		t.saveCache(written)
	}
	return err
}

func (t *task) write(f File, content io.Reader) error {
	dir, name, err := t.cursor.Parent(f.Path, f.Mode != Absent)
	if f.Mode == Absent && IsAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	if t.Check {
		if now, err := Describe(dir, name, t.SHA256, t.buf); err != nil && !IsAbsent(err) {
			return err
		} else if now.Hash != f.Hash {
			return errors.New("it has changed meanwhile; try again")
		}
	}
	switch f.Mode {
	case Directory:
		return dir.MkdirAll(name, 0o777)
	case Absent:
		if err := dir.Remove(name); err != nil && !IsAbsent(err) {
			return err
		}
		t.cursor.Prune(f.Path)
		return nil
	}
	if _, err := dir.Lstat(name); err != nil && !t.Check {
		return Create(dir, name, f, content, t.buf)
	}
	// Whoever reads the file meanwhile gets all of the old content, or all of the new.
	temporary := tempName()
	defer dir.Remove(temporary)
	if err := Create(dir, temporary, f, content, t.buf); err != nil {
		return err
	}
	if info, err := dir.Lstat(name); err == nil && info.IsDir() {
		dir.Remove(name) // if it is not empty, the rename fails
	}
	return dir.Rename(temporary, name)
}

func tempName() string { return ".hutch-" + rand.Text() }

// Create makes a file or a link where there is none. A zero ModTime stands for now.
func Create(dir *os.Root, name string, f File, content io.Reader, buf []byte) error {
	if f.Mode == Link {
		target, err := io.ReadAll(io.LimitReader(content, MaxPath))
		if err != nil {
			return err
		}
		return dir.Symlink(string(target), name)
	}
	perm := fs.FileMode(0o666)
	if f.Mode == Executable {
		perm = 0o777
	}
	file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, buf) // a File would take a new buffer
	if err := cmp.Or(err, file.Close()); err != nil || f.ModTime == 0 {
		return err
	}
	return dir.Chtimes(name, time.Time{}, time.Unix(0, f.ModTime))
}
