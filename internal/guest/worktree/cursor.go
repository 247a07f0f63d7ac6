package worktree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// A Cursor opens the directories of a tree without following a link. It keeps those on
// the way to the last one open, so paths that come in order cost little.
type Cursor struct {
	open  []*os.Root // the top, and then one for each of steps
	steps []string
	at    string
}

// NewCursor starts at top, which stays the caller's to close.
func NewCursor(top *os.Root) *Cursor { return &Cursor{open: []*os.Root{top}} }

// Close closes the directories that the cursor has opened. It can be used again.
func (c *Cursor) Close() { c.back(0) }

func (c *Cursor) back(depth int) {
	for _, dir := range c.open[depth+1:] {
		dir.Close()
	}
	c.open, c.steps, c.at = c.open[:depth+1], c.steps[:depth], "/"
}

// Parent returns the directory that holds the file at a path, and the file's name there.
// The directory stays open until the next call. With create, missing ones are made.
func (c *Cursor) Parent(file string, create bool) (dir *os.Root, name string, err error) {
	parent, name := path.Split(file)
	if !isName(name) {
		return nil, "", fs.ErrInvalid
	} else if parent == c.at {
		return c.open[len(c.steps)], name, nil
	}
	steps := strings.Split(parent, "/")
	steps = steps[:len(steps)-1]
	shared := 0
	for shared < min(len(steps), len(c.steps)) && steps[shared] == c.steps[shared] {
		shared++
	}
	c.back(shared)
	for _, step := range steps[shared:] {
		above := c.open[len(c.steps)]
		inner, err := OpenDir(above, step)
		if create && errors.Is(err, fs.ErrNotExist) {
			if err = above.Mkdir(step, 0o777); err == nil {
				inner, err = OpenDir(above, step)
			}
		}
		if err != nil {
			return nil, "", err
		}
		c.open, c.steps = append(c.open, inner), append(c.steps, step)
	}
	c.at = parent
	return c.open[len(c.steps)], name, nil
}

// Prune removes the directories above a file that are empty.
func (c *Cursor) Prune(file string) {
	for at := path.Dir(file); at != "."; at = path.Dir(at) {
		dir, name, err := c.Parent(at, false)
		if err != nil {
			continue
		}
		if info, err := dir.Lstat(name); err == nil && (!info.IsDir() || dir.Remove(name) != nil) {
			return
		}
	}
}

func isName(name string) bool { return name != "" && name != "." && name != ".." }

var errChanged = errors.New("it changed while it was being read; try again")

// OpenDir opens a directory, and refuses a link to one.
func OpenDir(parent *os.Root, name string) (*os.Root, error) {
	if !isName(name) {
		return nil, fs.ErrInvalid
	}
	seen, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	} else if !seen.IsDir() {
		return nil, syscall.ENOTDIR
	}
	return openSeen(parent, name, seen)
}

// openSeen opens a directory only if it is still the one that was seen.
func openSeen(parent *os.Root, name string, seen fs.FileInfo) (*os.Root, error) {
	dir, err := parent.OpenRoot(name + "/.") // without the dot, a FIFO in its place would block
	if err != nil {
		return nil, err
	}
	if opened, err := dir.Stat("."); err != nil || !os.SameFile(seen, opened) {
		dir.Close()
		return nil, errChanged
	}
	return dir, nil
}

// Names returns the names in a directory, in order.
func Names(dir *os.Root) ([]string, error) {
	f, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// Open describes a file or a link, without its path or hash, and opens its content.
// Anything else is [fs.ErrNotExist].
func Open(dir *os.Root, name string) (File, io.ReadCloser, error) {
	seen, err := dir.Lstat(name)
	if err != nil {
		return File{}, nil, err
	}
	switch f := describe(seen); f.Mode {
	case Absent:
		return File{}, nil, fs.ErrNotExist
	case Link:
		target, err := dir.Readlink(name)
		f.Size = int64(len(target))
		return f, io.NopCloser(strings.NewReader(target)), err
	}
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may be a FIFO by now
	if err != nil {
		return File{}, nil, err
	}
	opened, err := file.Stat()
	if err != nil || !os.SameFile(seen, opened) || !opened.Mode().IsRegular() {
		file.Close()
		return File{}, nil, errChanged
	}
	return describe(opened), struct {
		io.Reader
		io.Closer
	}{&exactly{file, opened.Size()}, file}, nil
}

func describe(info fs.FileInfo) File {
	return File{Mode: modeOf(info.Mode()), Size: info.Size(), ModTime: info.ModTime().UnixNano(), stamp: stampOf(info)}
}

// Describe is [Open] for the hash, and not the content.
func Describe(dir *os.Root, name string, useSHA256 bool, buf []byte) (File, error) {
	f, content, err := Open(dir, name)
	if err != nil {
		return File{}, err
	}
	defer content.Close()
	h := NewHash(useSHA256, f.Size)
	if _, err := io.CopyBuffer(h, content, buf); err != nil {
		return File{}, err
	}
	f.Hash = string(h.Sum(nil))
	return f, nil
}

// IsAbsent reports whether an error means that no file is at a path.
func IsAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Failure makes an error name a file's whole path, and not a part of it.
func Failure(op, file string, err error) error {
	if err == nil {
		return nil
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%s %q: %w", op, file, err)
}
