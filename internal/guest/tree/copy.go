package tree

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// Copy copies the content of the directory src into the directory dst, which
// exists, and is empty unless o.Keep is set. It keeps what Pack and Unpack keep,
// shares blocks where the file system has reflinks, and follows no link, not
// even at src or dst.
func Copy(src, dst string, o Options) error {
	from, err := openDirItself(src)
	if err != nil {
		return pathError("copy", src, err)
	}
	outer := newCursor(src, "", from)
	defer outer.close()
	to, err := openDirItself(dst)
	if err != nil {
		return pathError("copy to", dst, err)
	}
	c := &copier{task: newTask(o)}
	b := newBuilder(c.task, dst, to)
	defer b.close()
	return c.copyTop(outer, ".", fs.ModeDir, b, ".")
}

// Duplicate makes an exact copy of the file or tree at from, which info
// describes, at a path that does not exist. The caller is about to delete the
// original, so a socket or device is an error.
func Duplicate(from, to string, info fs.FileInfo) error {
	from, to = filepath.Clean(from), filepath.Clean(to)
	if _, err := os.Lstat(to); err == nil {
		return pathError("copy to", to, syscall.EEXIST)
	}
	src, err := openPath(filepath.Dir(from))
	if err != nil {
		return err
	}
	outer := newCursor(filepath.Dir(from), "", src)
	defer outer.close()
	dst, err := openPath(filepath.Dir(to))
	if err != nil {
		return err
	}
	c := &copier{task: newTask(Options{Exact: true}), refuseSpecial: true}
	b := newBuilder(c.task, filepath.Dir(to), dst)
	defer b.close()
	return c.copyTop(outer, filepath.Base(from), info.Mode().Type(), b, filepath.Base(to))
}

// openDirItself is openPath for a path that must not end in a link.
func openDirItself(path string) (dir, error) {
	named, err := os.Lstat(filepath.Clean(path))
	if err != nil {
		return dir{}, err
	}
	d, err := openPath(path)
	if err != nil {
		return dir{}, err
	}
	if opened, err := d.file.Stat(); err != nil || !os.SameFile(named, opened) {
		d.close()
		return dir{}, cmp.Or(err, error(syscall.ENOTDIR))
	}
	return d, nil
}

type copier struct {
	*task
	refuseSpecial bool
	destination   fs.FileInfo // the top of the copy, which must not turn up in the source

	workers sync.WaitGroup
	busy    chan struct{} // holds a value for each goroutine beyond the caller's
	fail    context.CancelCauseFunc

	// linking guards firstNames and the builders' finder. It is held while a file
	// with several names is copied, so that the first name exists for the others.
	linking    sync.Mutex
	firstNames map[fileID]string
}

// maxHandOverDepth keeps a long chain of directories from being handed to and fro.
const maxHandOverDepth = 8

// copyTop copies the name at from to newName at b.
func (c *copier) copyTop(from *cursor, name string, kind fs.FileMode, b *builder, newName string) error {
	s, err := c.open(from, name, kind)
	if s == nil {
		return cmp.Or(err, from.failure("copy", name, syscall.ENOENT))
	}
	if !s.mode.IsDir() {
		defer s.close()
		_, err := b.add(newName, &s.entry)
		return err
	}
	src := newCursor(from.full(name), "", s.dir)
	defer src.close()
	c.firstNames, c.busy = map[fileID]string{}, make(chan struct{}, max(c.Workers-1, 0))
	c.Context, c.fail = context.WithCancelCause(c.Context)
	defer c.fail(nil)
	return b.buildTree(newName, &s.attrs, func(b *builder) (err error) {
		if c.destination, err = b.here().file.Stat(); err != nil {
			return err
		}
		if err = c.checkApart(src, ".", s); err == nil {
			err = c.copyTree(src, b)
		}
		if err != nil {
			c.fail(err)
		}
		c.workers.Wait()
		return context.Cause(c.Context)
	})
}

func (c *copier) open(src *cursor, name string, kind fs.FileMode) (*source, error) {
	if c.refuseSpecial && kind&(fs.ModeSocket|fs.ModeDevice) != 0 {
		return nil, src.failure("copy", name, ErrSpecial)
	}
	return c.readNext(src, name, kind)
}

func (c *copier) checkApart(src *cursor, name string, s *source) error {
	if id := s.node.id; id != (fileID{}) && id == inodeOf(c.destination).id {
		return src.failure("copy", name, errors.New("a directory cannot be copied into itself"))
	}
	return nil
}

// copyTree copies all that is at src to b, and moves the two in step.
func (c *copier) copyTree(src *cursor, b *builder) error {
	visit := func(name string, kind fs.FileMode) error {
		s, err := c.open(src, name, kind)
		if s == nil {
			return err
		} else if s.mode.IsDir() {
			return c.copyDir(src, b, name, s)
		}
		defer s.close()
		return c.copyFile(b, name, s)
	}
	return src.walk("copy", c.Skip, visit, func() error { return cmp.Or(src.up(), b.leave()) })
}

// copyDir takes over s. It hands the directory to another goroutine if it may
// start one, and otherwise moves into it.
func (c *copier) copyDir(src *cursor, b *builder, name string, s *source) error {
	err := c.checkApart(src, name, s)
	if err != nil {
		s.close()
		return err
	}
	if c.claimWorker(src) {
		err = c.handOver(src, b, name, s)
	} else if err = b.enter(name, &s.attrs); err == nil {
		src.push(name, s.dir)
	}
	if err != nil {
		s.close()
	}
	if b.blocked(err) {
		return nil
	}
	return b.failure(name, err)
}

func (c *copier) claimWorker(src *cursor) bool {
	if cap(c.busy) == 0 || bytes.Count(src.path, []byte("/")) >= maxHandOverDepth {
		return false
	}
	select {
	case c.busy <- struct{}{}:
		return true
	default:
		return false
	}
}

// handOver starts the worker that has been claimed.
func (c *copier) handOver(src *cursor, b *builder, name string, s *source) error {
	branch, err := b.branch(name, &s.attrs)
	if err != nil {
		<-c.busy
		return err
	}
	inner := newCursor(src.top, src.relative(name)+"/", s.dir)
	c.workers.Go(func() {
		defer inner.close()
		if err := branch.finish(c.copyTree(inner, branch)); err != nil {
			c.fail(err)
		}
		<-c.busy
	})
	return nil
}

func (c *copier) copyFile(b *builder, name string, s *source) error {
	if !s.node.shared {
		_, err := b.add(name, &s.entry)
		return err
	}
	c.linking.Lock()
	defer c.linking.Unlock()
	s.first = c.firstNames[s.node.id]
	made, err := b.add(name, &s.entry)
	if made && s.first == "" {
		c.firstNames[s.node.id] = b.relative(name)
	}
	return err
}
