package tree

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// A destination is an existing file that the user has chosen to copy one file onto.
type destination struct {
	parent, name string
	// inside is set if the user named only the parent. An earlier copy from the
	// sandbox may have put a link there, so a link is followed only within it.
	inside bool
}

func (d destination) path() string { return d.parent + string(filepath.Separator) + d.name }

var (
	errDangling = errors.New("it is a link to nothing; remove the link, or name the file that it should lead to")
	errLeadsOut = errors.New("it is a link that is absolute or leaves the directory; to write through it, name it as the destination")
)

func (d destination) open(flag int) (*os.File, error) {
	flag |= syscall.O_NONBLOCK | syscall.O_NOCTTY
	if !d.inside {
		return os.OpenFile(d.path(), flag, 0)
	}
	root, err := os.OpenRoot(d.parent)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f, err := root.OpenFile(d.name, flag, 0)
	if _, fromSystem := errors.AsType[syscall.Errno](err); err != nil && !fromSystem {
		return nil, errLeadsOut
	}
	return f, err
}

// openToWrite waits for a FIFO to have a reader. It polls, because nothing could
// interrupt an open that blocks.
func (d destination) openToWrite(ctx context.Context) (*os.File, error) {
	for {
		f, err := d.open(os.O_WRONLY)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, errDangling
		} else if !errors.Is(err, syscall.ENXIO) {
			return f, err
		}
		if info, _ := os.Stat(d.path()); info == nil || info.Mode().Type() != fs.ModeNamedPipe {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// overwrite gives an existing file the content of e. As with cp, the file keeps
// its type, mode, owner and other names. A regular file changes only once all of
// the content has come.
func (u *unpacker) overwrite(dst destination, e *entry) error {
	old, openErr := dst.openToWrite(u.Context)
	err := openErr
	if errors.Is(err, syscall.ETXTBSY) { // a program that is running can still be replaced
		old, err = dst.open(os.O_RDONLY)
	}
	if err != nil {
		return err
	}
	defer old.Close()
	info, err := old.Stat()
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return u.stream(old, e.size)
	}

	place, name, found := locate(dst.path(), info)
	var content *draft
	if found {
		defer place.close()
		content, _ = newDraft(place, new(false))
	}
	beside := content != nil
	if !beside { // the user may write to the file and not to its directory
		temp, err := openPath(os.TempDir())
		if err != nil {
			return err
		}
		defer temp.close()
		if content, err = newDraft(temp, new(false)); err != nil {
			return err
		}
	}
	defer content.discard()
	if err := e.write(content.File); err != nil {
		return err
	}
	if beside && !inodeOf(info).shared && content.imitate(old, info, e.time) && content.publish(name, true) == nil {
		return nil
	} else if openErr != nil {
		return openErr
	}
	// The file is a mount point, has other names, or is another user's.
	if err := rewrite(old, content, e.size, dataSize(u.data) < e.size); err != nil {
		return err
	}
	// Only the owner may do these, and the kernel clears the bits for anyone else.
	if info.Mode()&setID != 0 {
		old.Chmod(info.Mode() &^ setID)
	}
	if found {
		place.setTime(old, name, e.time)
	}
	return old.Close()
}

// locate opens the directory that really holds the file at path, which info describes.
func locate(path string, info fs.FileInfo) (place dir, name string, found bool) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return dir{}, "", false
	}
	if place, err = openPath(filepath.Dir(path)); err != nil {
		return dir{}, "", false
	}
	name = filepath.Base(path)
	if now, err := place.lstat(name); err != nil || !os.SameFile(now, info) {
		place.close()
		return dir{}, "", false
	}
	return place, name, true
}

// imitate gives the draft the attributes of old, and reports whether it has them
// all. New content gets no privileges, just as if it had been written to old.
func (f *draft) imitate(old *os.File, info fs.FileInfo, when time.Time) bool {
	whole := true
	lose := func(string, error) { whole = false }
	a := attrsOf(info)
	xattrs, err := readXattrs(old, lose)
	a.mode &^= setID
	a.xattrs = slices.DeleteFunc(xattrs, func(x xattr) bool { return x.name == capabilities })
	return err == nil && f.dir.setTime(f.File, f.name, when) == nil && a.apply(f.File, true, lose) == nil && whole
}

// rewrite changes a file in place. It finds out that the disk is full before it
// has spoilt what was there, and from then on nothing stops it.
func rewrite(dst *os.File, content *draft, size int64, sparse bool) error {
	src, err := content.rewound()
	if err != nil {
		return err
	}
	for x := range extents(src, size, sparse) {
		if err := reserve(dst, x); errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			return err
		}
	}
	if sparse { // the old content would show through the holes
		if err := dst.Truncate(0); err != nil {
			return err
		}
	}
	if err := copyExtents(dst, src, size, sparse, func(int64) error { return nil }); err != nil {
		return err
	}
	return dst.Truncate(size)
}

// stream writes the present entry to a FIFO or a device, with zeros for its holes.
func (u *unpacker) stream(f *os.File, size int64) error {
	defer context.AfterFunc(u.Context, func() { f.SetWriteDeadline(time.Now()) })()
	var at int64
	write := func(p []byte, offset int64) error {
		for ; at < offset && u.Context.Err() == nil; at += min(int64(len(zeros)), offset-at) {
			if _, err := f.Write(zeros[:min(int64(len(zeros)), offset-at)]); err != nil {
				return err
			}
		}
		if len(p) == 0 || at < offset {
			return u.Context.Err()
		}
		_, err := f.Write(p)
		at += int64(len(p))
		return err
	}
	end, err := u.receive(write)
	if err == nil {
		err = write(nil, size)
	}
	if err != nil {
		return cmp.Or(u.Context.Err(), err)
	}
	return u.advance(size - end)
}
