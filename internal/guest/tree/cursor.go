package tree

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A cursor is a position in a tree: a directory, and those that lead to it. It
// keeps only the top and the last maxOpen of them open, so no depth uses up the
// process's descriptors.
type cursor struct {
	top    string // the tree's path, for messages
	path   []byte // from the top to here, with a slash after each name
	levels []level
}

type level struct {
	dir    dir
	closed bool
	id     fileID // set when dir is closed, to know it again by
	end    int    // the length of the cursor's path at this level
}

// newCursor takes over d, which is at path under top.
func newCursor(top, path string, d dir) *cursor {
	return &cursor{top, []byte(path), []level{{dir: d, end: len(path)}}}
}

func (c *cursor) close() {
	for _, l := range c.levels {
		if !l.closed {
			l.dir.close()
		}
	}
	c.levels = nil
}

func (c *cursor) here() dir  { return c.levels[len(c.levels)-1].dir }
func (c *cursor) depth() int { return len(c.levels) - 1 }

// relative is the path from the top of a name that is here.
func (c *cursor) relative(name string) string { return string(c.path) + name }

// full is the path to show for a name that is here.
func (c *cursor) full(name string) string { return filepath.Join(c.top, c.relative(name)) }

// failure makes err, which may be nil, name a file that is here.
func (c *cursor) failure(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return pathError(op, c.full(name), err)
}

// push takes over d, which has that name here, and moves into it.
func (c *cursor) push(name string, d dir) {
	c.path = append(append(c.path, name...), '/')
	c.levels = append(c.levels, level{dir: d, end: len(c.path)})
	if i := c.depth() - maxOpen; i > 0 && !c.levels[i].closed {
		l := &c.levels[i]
		if info, err := l.dir.file.Stat(); err == nil {
			l.dir.close()
			l.closed, l.id = true, inodeOf(info).id
		}
	}
}

var errMoved = errors.New("it was moved while it was in use; try again once nothing changes it")

// pop moves up, and hands back the directory that it has left for the caller to close.
func (c *cursor) pop() (name string, left dir, err error) {
	left = c.here()
	parent := &c.levels[c.depth()-1]
	if parent.closed {
		d, err := left.openParent()
		if err != nil {
			return "", dir{}, c.failure("leave", ".", err)
		}
		// The parent of a directory that has been moved may be outside the tree.
		if info, err := d.file.Stat(); err != nil || inodeOf(info).id != parent.id {
			d.close()
			return "", dir{}, c.failure("leave", ".", errMoved)
		}
		parent.dir, parent.closed = d, false
	}
	name = string(c.path[parent.end : len(c.path)-1])
	c.path, c.levels = c.path[:parent.end], c.levels[:c.depth()]
	return name, left, nil
}

// up and down are the plain steps for moveTo.
func (c *cursor) up() error {
	_, left, err := c.pop()
	if err == nil {
		left.close()
	}
	return err
}

func (c *cursor) down(name string) error {
	d, err := c.here().openDir(name)
	if err == nil {
		c.push(name, d)
	}
	return err
}

// moveTo takes the fewest steps to the directory at path, which is empty for
// the top and otherwise clean and ends in a slash.
func (c *cursor) moveTo(path string, up func() error, down func(name string) error) error {
	for target := []byte(path); !bytes.HasPrefix(target, c.path); {
		if err := up(); err != nil {
			return err
		}
	}
	for len(c.path) < len(path) {
		name, _, _ := strings.Cut(path[len(c.path):], "/")
		if err := down(name); err != nil {
			return err
		}
	}
	return nil
}

// among reports whether a name that is here is one of paths, or leads to one.
func (c *cursor) among(paths []string, name string) (is, leads bool) {
	for _, path := range paths {
		if n := len(c.path); len(path) > n && path[:n] == string(c.path) {
			first, _, deeper := strings.Cut(path[n:], "/")
			is, leads = is || first == name && !deeper, leads || first == name && deeper
		}
	}
	return is, leads
}

// walk calls visit for each name here that is not in skip, in order. If visit
// pushes a directory, walk goes through that next, and then calls leave, which
// has to pop it. It is a loop because recursion would need memory for a whole
// stack frame at each level. The error of a listing has op in it.
func (c *cursor) walk(op string, skip []string, visit func(name string, kind fs.FileMode) error, leave func() error) error {
	var waiting [][]fs.DirEntry // for each level, what has yet to be visited
	for {
		if len(waiting) == c.depth() {
			listing, err := c.here().file.ReadDir(0)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return c.failure(op, ".", err)
			}
			slices.SortFunc(listing, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
			waiting = append(waiting, listing)
		}
		var err error
		switch rest := waiting[c.depth()]; {
		case len(rest) > 0:
			waiting[c.depth()] = rest[1:]
			if skipped, _ := c.among(skip, rest[0].Name()); !skipped {
				err = visit(rest[0].Name(), rest[0].Type())
			}
		case c.depth() == 0:
			return nil
		default:
			waiting = waiting[:c.depth()]
			err = leave()
		}
		if err != nil {
			return err
		}
	}
}

// unlock opens a directory to change what is in it, and gives its owner the
// permissions for that if need be. It also describes the directory as it was.
func (d dir) unlock(name string) (dir, fs.FileInfo, error) {
	before, err := d.lstat(name)
	if err != nil {
		return dir{}, nil, err
	} else if !before.IsDir() {
		return dir{}, nil, syscall.ENOTDIR
	}
	if locked(before) {
		d.chmodDir(name, before.Mode()|0o700) // another user's directory may still let us in
	}
	inner, err := d.openDir(name)
	return inner, before, err
}

func locked(info fs.FileInfo) bool { return info.Mode()&0o700 != 0o700 }

// relock undoes unlock, as far as it can.
func (d dir) relock(before fs.FileInfo) {
	if locked(before) {
		setMode(d.file, before.Mode(), func(string, error) {})
	}
}
