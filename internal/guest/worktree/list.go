package worktree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A lister is one walk of a tree.
type lister struct {
	*task
	steps    []string // from the top to the present file
	patterns []pattern
	found    []File
	cached   []File // those that the walk has not passed
	hashed   bool   // the cache did not have all the hashes
}

func (t *task) list() error {
	l := &lister{task: t, patterns: parsePatterns(string(t.Ignore), 0)}
	if data, err := os.ReadFile(string(t.Cache)); err == nil {
		l.cached, _ = Decode(data)
		l.found = make([]File, 0, len(l.cached)+64)
	}
	if err := l.walk(t.top, ""); err != nil {
		return err
	}
	if l.hashed {
		t.saveCache(l.found)
	}
	return t.send(l.found)
}

// maxIgnoreFile is the size beyond which git, too, passes over a .gitignore file.
const maxIgnoreFile = 100 << 20

// walk lists dir, whose path is prefix. As git does, it passes over what has gone meanwhile
// and what it may not read. A caller that misses a file asks for it by name, and hears why.
func (l *lister) walk(dir *os.Root, prefix string) error {
	names, err := Names(dir)
	if err != nil {
		return Failure("list", prefix, err)
	}
	depth, inherited := len(l.steps), len(l.patterns)
	defer func() { l.steps, l.patterns = l.steps[:depth], l.patterns[:inherited] }()
	if _, has := slices.BinarySearch(names, ".gitignore"); has {
		if f, content, err := Open(dir, ".gitignore"); err == nil {
			if f.Mode != Link && f.Size <= maxIgnoreFile {
				text, _ := io.ReadAll(content)
				l.patterns = append(l.patterns, parsePatterns(string(text), depth)...)
			}
			content.Close()
		}
	}
	for _, name := range names {
		l.steps = append(l.steps[:depth], name)
		if err := l.visit(dir, prefix+name, name); err != nil && !IsAbsent(err) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return l.ctx.Err()
}

func (l *lister) visit(dir *os.Root, path, name string) error {
	if IsGit(name) || slices.Contains(l.skip, path) {
		return nil
	}
	info, err := dir.Lstat(name)
	if err != nil {
		return Failure("read", path, err)
	} else if ignored(l.patterns, l.steps, info.IsDir()) {
		return nil
	} else if len(path) > MaxPath {
		return Failure("read", path[:100]+"...", syscall.ENAMETOOLONG)
	}
	if info.IsDir() {
		inner, err := OpenDir(dir, name)
		if err != nil {
			return Failure("list", path, err)
		}
		defer inner.Close()
		return l.walk(inner, path+"/")
	}
	f := describe(info)
	if f.Mode == Absent {
		return nil
	}
	if f.Hash = l.cachedHash(path, f); f.Hash == "" && !l.NamesOnly {
		if f, err = Describe(dir, name, l.SHA256, l.buf); err != nil {
			return Failure("read", path, err)
		}
		l.hashed = true
	}
	f.Path = path
	l.found = append(l.found, f)
	return nil
}

// cachedHash returns the hash of a file that has not been touched since it was cached, or "".
func (l *lister) cachedHash(path string, f File) string {
	for len(l.cached) > 0 && Compare(l.cached[0].Path, path) < 0 {
		l.cached = l.cached[1:]
	}
	if len(l.cached) == 0 {
		return ""
	}
	c := l.cached[0]
	if c.Path != path || c.stamp != f.stamp || c.ModTime != f.ModTime || c.Size != f.Size || (len(c.Hash) == 32) != l.SHA256 {
		return ""
	}
	l.cached = l.cached[1:]
	return c.Hash
}

// settled is how old a file must be for its hash to be cached. A younger one could be
// written again within one tick of its file system's clock, and look untouched.
const settled = 2 * time.Second

// saveCache remembers hashes. A failure only makes the next listing slower.
func (t *task) saveCache(files []File) {
	cache := string(t.Cache)
	if cache == "" {
		return
	}
	limit := t.began.Add(-settled).UnixNano()
	data := Encode(slices.DeleteFunc(slices.Clone(files), func(f File) bool { return f.ModTime > limit }))
	temporary := cache + tempName()
	if os.WriteFile(temporary, data, 0o644) != nil || os.Rename(temporary, cache) != nil {
		os.Remove(temporary)
	}
}

// sample sends the first thing under dir that is not a directory, and reports whether there was one.
func (t *task) sample(dir *os.Root, prefix string) (found bool, err error) {
	names, err := Names(dir)
	for _, name := range names {
		// A volume with a file system of its own starts with lost+found.
		if path := prefix + name; slices.Contains(t.skip, path) || path == "lost+found" {
			continue
		}
		inner, err := OpenDir(dir, name)
		if err != nil || strings.Count(prefix, "/") > 64 {
			return true, t.send([]File{{Path: name}})
		}
		found, err := t.sample(inner, prefix+name+"/")
		inner.Close()
		if found || err != nil {
			return found, err
		}
	}
	return false, err
}
