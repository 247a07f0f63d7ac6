package worktree

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A listing is one walk of a tree, which several goroutines may share.
type listing struct {
	*task
	// offers passes a directory to a goroutine that has nothing to do.
	offers  chan func()
	walking sync.WaitGroup

	mu     sync.Mutex // guards what follows
	runs   [][]File   // each is in order, and none overlaps another
	hashed bool       // the cache lacks a hash that it could keep
	err    error
}

// A lister is one goroutine's part of a listing.
type lister struct {
	*listing
	steps    []string // from the top to the present file
	patterns []pattern
	cached   []File // those that it has not passed
	found    []File
	buf      []byte
}

func (t *task) list() error {
	all := &listing{task: t, offers: make(chan func())}
	first := &lister{listing: all, patterns: parsePatterns(string(t.Ignore), 0)}
	if data, err := os.ReadFile(string(t.Cache)); err == nil {
		first.cached, _ = Decode(data)
	}
	takeOffers := func() {
		for walk := range all.offers {
			walk()
		}
	}
	var helping sync.WaitGroup
	for _, helper := range t.helpers {
		helping.Go(func() { helper(takeOffers) })
	}
	all.walking.Add(1)
	helping.Go(func() {
		all.walking.Wait()
		close(all.offers)
	})
	first.finish(first.walk(t.top, ""))
	takeOffers()
	helping.Wait()
	if all.err != nil {
		return all.err
	}
	slices.SortFunc(all.runs, func(a, b []File) int { return Compare(a[0].Path, b[0].Path) })
	if all.hashed {
		t.saveCache(slices.Concat(all.runs...))
	}
	for _, run := range all.runs {
		if err := t.send(run); err != nil {
			return err
		}
	}
	return nil
}

// runSize is how many files a lister gathers at most before it hands them in.
const runSize = 256

// endRun hands in what has been found so far.
func (l *lister) endRun() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.found) > 0 {
		l.runs, l.found = append(l.runs, l.found), l.found[len(l.found):]
	}
}

func (l *lister) finish(err error) {
	l.endRun()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = cmp.Or(l.err, err)
	l.walking.Done()
}

// descend walks a directory and closes it, or has another goroutine do so.
func (l *lister) descend(dir *os.Root, prefix string) error {
	other := &lister{listing: l.listing, steps: slices.Clone(l.steps), patterns: l.patterns, cached: l.cached}
	l.walking.Add(1)
	select {
	case l.offers <- func() { defer dir.Close(); other.finish(other.walk(dir, prefix)) }:
		l.endRun()
		return nil
	default:
		l.walking.Done()
		defer dir.Close()
		return l.walk(dir, prefix)
	}
}

// maxIgnoreFile is the size beyond which git, too, passes over a .gitignore file.
const maxIgnoreFile = 100 << 20

// walk lists dir, whose path is prefix. As git does, it passes over what has gone meanwhile
// and what it may not read. A caller that misses a file asks for it by name, and hears why.
func (l *lister) walk(dir *os.Root, prefix string) error {
	names, err := Names(dir)
	if err != nil && prefix != "" && passedOver(err) {
		return nil
	} else if err != nil {
		return Failure("list", prefix, err)
	}
	depth, inherited := len(l.steps), l.patterns
	defer func() { l.steps, l.patterns = l.steps[:depth], inherited }()
	if _, has := slices.BinarySearch(names, ".gitignore"); has {
		if f, content, err := Open(dir, ".gitignore"); err == nil {
			if f.Mode != Link && f.Size <= maxIgnoreFile {
				text, _ := io.ReadAll(content)
				l.patterns = slices.Concat(inherited, parsePatterns(string(text), depth))
			}
			content.Close()
		}
	}
	for _, name := range names {
		l.steps = append(l.steps[:depth], name)
		if err := l.visit(dir, prefix+name, name); err != nil && !passedOver(err) {
			return err
		}
	}
	return l.ctx.Err()
}

func passedOver(err error) bool { return IsAbsent(err) || errors.Is(err, fs.ErrPermission) }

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
		inner, err := openSeen(dir, name, info)
		if err != nil {
			return Failure("list", path, err)
		}
		return l.descend(inner, path+"/")
	}
	f := describe(info)
	if f.Mode == Absent {
		return nil
	}
	if f.Hash = l.cachedHash(path, f); f.Hash == "" && !l.NamesOnly {
		if l.buf == nil {
			l.buf = make([]byte, bufferSize)
		}
		if f, err = Describe(dir, name, l.SHA256, l.buf); err != nil {
			return Failure("read", path, err)
		}
		l.mu.Lock()
		l.hashed = l.hashed || l.cacheable(f)
		l.mu.Unlock()
	}
	f.Path = path
	if len(l.found) >= runSize {
		l.endRun()
	}
	l.found = append(l.found, f)
	return nil
}

// cachedHash returns the hash of a file that has not been touched since it was cached, or "".
func (l *lister) cachedHash(path string, f File) string {
	if len(l.cached) > 0 && l.cached[0].Path != path {
		next, _ := slices.BinarySearchFunc(l.cached, path, func(c File, path string) int { return Compare(c.Path, path) })
		l.cached = l.cached[next:]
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

func (t *task) cacheable(f File) bool { return f.ModTime <= t.began.Add(-settled).UnixNano() }

// saveCache remembers hashes, and spoils files. A failure only makes the next listing slower.
func (t *task) saveCache(files []File) {
	cache := string(t.Cache)
	if cache == "" {
		return
	}
	data := Encode(slices.DeleteFunc(files, func(f File) bool { return !t.cacheable(f) }))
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
