package project

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/guest/worktree"
)

type file = worktree.File

// A Guest is how a project reaches the sandbox.
type Guest interface {
	// Exchange sends one of the requests of wire/worktree.go.
	Exchange(ctx context.Context, req wire.Request, send func(io.Writer) error, receive func(io.Reader) error) error
	// Run runs a program as the sandbox's user, and fails unless that succeeds.
	Run(ctx context.Context, argv []string, stdin string, stdout io.Writer) error
}

// Local is a [Guest] for the files in a directory of the host's. It runs nothing.
type Local struct {
	Dir string
	// At is the path that requests have for Dir.
	At string
	// Cache takes the place of a request's cache.
	Cache string
}

// Exchange carries the request out.
func (l Local) Exchange(ctx context.Context, req wire.Request, send func(io.Writer) error, receive func(io.Reader) error) error {
	rel, ok := strings.CutPrefix(strings.TrimSuffix(string(req.Path), "/")+"/", strings.TrimSuffix(l.At, "/")+"/")
	if !ok {
		return fmt.Errorf("%s is not in %s", req.Path, l.Dir)
	}
	top, err := os.OpenRoot(l.Dir)
	if err != nil {
		return err
	}
	defer top.Close()
	cursor := worktree.NewCursor(top)
	defer cursor.Close()
	dir, _, err := cursor.Parent(rel+"any", req.Op == wire.OpTreeWrite)
	if err != nil {
		return worktree.Failure("open", string(req.Path), err)
	}
	if req.WorkTree.Cache != "" {
		req.WorkTree.Cache = wire.Text(l.Cache)
	}
	helpers := slices.Repeat([]worktree.Helper{func(work func()) { work() }}, min(runtime.NumCPU(), 4)-1)
	return piped(func(out io.Writer) error {
		return piped(send, func(in io.Reader) error { return worktree.Serve(ctx, dir, &req, in, out, helpers...) })
	}, receive)
}

// Run fails.
func (Local) Run(context.Context, []string, string, io.Writer) error { return errors.ErrUnsupported }

// piped gives read what write writes, and returns the first failure of either.
func piped(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	var writing errgroup.Group
	var failed atomic.Bool
	writing.Go(func() error {
		err := write(w)
		failed.Store(err != nil)
		w.CloseWithError(err)
		return err
	})
	readErr := read(r)
	writerFirst := failed.Load()
	r.Close()
	if err := writing.Wait(); writerFirst || readErr == nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return readErr
}

// A tree is a directory, on the host or in the sandbox.
type tree struct {
	guest   Guest
	path    string
	skip    []string
	options wire.WorkTree
}

func (t tree) request(op wire.Op) wire.Request {
	req := wire.Request{Op: op, Path: wire.Text(t.path), WorkTree: t.options}
	for _, path := range t.skip {
		req.Skip = append(req.Skip, wire.Text(path))
	}
	return req
}

func sendPaths(paths []string) func(io.Writer) error {
	return func(w io.Writer) error {
		var records []byte
		for _, path := range paths {
			records = worktree.Append(records, file{Path: path})
		}
		_, err := w.Write(records)
		return err
	}
}

// maxListing keeps a sandbox from filling the host's memory. It is about two million files.
const maxListing = 256 << 20

// ask sends a request whose answer is files without content.
func (t tree) ask(ctx context.Context, op wire.Op, paths []string) (files []file, err error) {
	err = t.guest.Exchange(ctx, t.request(op), sendPaths(paths), func(r io.Reader) error {
		data, err := io.ReadAll(io.LimitReader(r, maxListing+1))
		if err != nil {
			return err
		} else if len(data) > maxListing {
			return errors.New("the project has too many files; have .gitignore leave some out")
		}
		files, err = worktree.Decode(data)
		return err
	})
	return files, err
}

var errNonsense = errors.New("the sandbox's list of files makes no sense; stop it, and it starts again")

// list returns, in order, the files that are not ignored, and those at the wanted paths even if they are.
func (t tree) list(ctx context.Context, wanted ...[]file) ([]file, error) {
	files, err := t.ask(ctx, wire.OpTreeList, nil)
	if err != nil {
		return nil, err
	}
	var missing []string
	for _, list := range wanted {
		for pair := range pairs(list, files) {
			if pair.new.Path == "" && !t.skips(pair.old.Path) {
				missing = append(missing, pair.old.Path)
			}
		}
	}
	if missing != nil {
		slices.SortFunc(missing, worktree.Compare)
		more, err := t.ask(ctx, wire.OpTreeDescribe, slices.Compact(missing))
		if err != nil {
			return nil, err
		} else if more != nil {
			files = append(files, more...)
			slices.SortFunc(files, byPath)
		}
	}
	for i := 1; i < len(files); i++ {
		if byPath(files[i-1], files[i]) >= 0 || isBelow(files[i].Path, files[i-1].Path) {
			return nil, errNonsense
		}
	}
	return files, nil
}

func (t tree) skips(path string) bool {
	return slices.ContainsFunc(t.skip, func(skip string) bool { return within(path, skip) })
}

func isBelow(path, dir string) bool {
	return len(path) > len(dir) && path[len(dir)] == '/' && path[:len(dir)] == dir
}

// read calls each for those of the paths that have a file, in order.
func (t tree) read(ctx context.Context, paths []string, each func(f file, content io.Reader) error) error {
	if len(paths) == 0 {
		return nil
	}
	return t.guest.Exchange(ctx, t.request(wire.OpTreeRead), sendPaths(paths), func(r io.Reader) error {
		unanswered := paths
		return worktree.Receive(r, func(f file, content io.Reader) error {
			i := slices.Index(unanswered, f.Path)
			if i < 0 || f.Mode == worktree.Absent || f.Mode == worktree.Directory {
				return errNonsense
			}
			unanswered, f.Hash = unanswered[i+1:], ""
			return each(f, content)
		})
	})
}

// maxTexts bounds what readTexts holds.
const maxTexts = 64 << 20

// readTexts returns the content of those of the paths that have a file.
func (t tree) readTexts(ctx context.Context, paths ...string) (map[string]string, error) {
	texts, room := map[string]string{}, int64(maxTexts)
	err := t.read(ctx, paths, func(f file, content io.Reader) error {
		if room -= f.Size; room < 0 {
			return fmt.Errorf("%q in the sandbox is too large to be what its name says", f.Path)
		}
		text, err := io.ReadAll(content)
		texts[f.Path] = string(text)
		return err
	})
	if worktree.IsAbsent(err) {
		err = nil
	}
	return texts, err
}

// A writer sends files to a tree. Its first failure is what the write fails with.
type writer struct{ *bufio.Writer }

// begin starts a file, whose content is to be written next.
func (w writer) begin(f file) { w.Write(worktree.Append(w.AvailableBuffer(), f)) }

func (w writer) text(path, content string) {
	w.begin(file{Path: path, Mode: worktree.Regular, Size: int64(len(content))})
	w.WriteString(content)
}

func (w writer) dir(path string) { w.begin(file{Path: path, Mode: worktree.Directory}) }

// hostFile sends one of the host's files with its time, if that file exists.
func (w writer) hostFile(path, source string) error {
	f, err := os.Open(source)
	if worktree.IsAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	w.begin(file{Path: path, Mode: worktree.Regular, Size: info.Size(), ModTime: info.ModTime().UnixNano()})
	_, err = io.CopyN(w, f, info.Size())
	return err
}

// write writes the files that fill sends.
func (t tree) write(ctx context.Context, fill func(writer) error) error {
	return t.guest.Exchange(ctx, t.request(wire.OpTreeWrite), func(out io.Writer) error {
		w := writer{bufio.NewWriterSize(out, wire.MaxFrame)}
		err := fill(w)
		return cmp.Or(w.Flush(), err)
	}, func(r io.Reader) error {
		_, err := io.CopyN(io.Discard, r, 1)
		if err == io.EOF {
			return nil
		}
		return cmp.Or(err, errNonsense)
	})
}

// vacant reports whether the tree has nothing but directories.
func (t tree) vacant(ctx context.Context) (bool, error) {
	found, err := t.ask(ctx, wire.OpTreeSample, nil)
	if errors.Is(err, os.ErrNotExist) {
		return true, nil
	}
	return len(found) == 0, err
}

func (t tree) clear(ctx context.Context) error {
	if _, err := t.ask(ctx, wire.OpTreeClear, nil); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
