package tree

import (
	"errors"
	"io/fs"
)

// Empty deletes all that is in the directory at path, but for the relative
// paths in skip and the directories that lead to them. Neither depth nor the
// modes of directories stop it.
func Empty(path string, skip []string) error {
	place, err := openPath(path)
	if err != nil {
		return err
	}
	defer place.close()
	top, before, err := place.unlock(".")
	if err != nil {
		return pathError("empty", path, err)
	}
	c := newCursor(path, "", top)
	defer c.close()
	defer top.relock(before)

	staying := []fs.FileInfo{before} // the directories down to here that lead to a path in skip
	visit := func(name string, kind fs.FileMode) error {
		if !kind.IsDir() {
			return c.here().remove(name)
		}
		inner, before, err := c.here().unlock(name)
		if err != nil {
			return err
		}
		if _, leads := c.among(skip, name); leads {
			staying = append(staying, before)
		}
		c.push(name, inner)
		return nil
	}
	leave := func() error {
		depth := c.depth()
		name, left, err := c.pop()
		if err != nil {
			return err
		}
		defer left.close()
		if depth < len(staying) {
			left.relock(staying[depth])
			staying = staying[:depth]
			return nil
		}
		return c.failure("remove", name, ignoreAbsent(c.here().removeDir(name)))
	}
	return c.walk("remove", skip, func(name string, kind fs.FileMode) error {
		return c.failure("remove", name, ignoreAbsent(visit(name, kind)))
	}, leave)
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
