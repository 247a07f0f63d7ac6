package project

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/guest/worktree"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// An apply changes the user's tree in four steps:
//
//  1. It saves a journal, which names a staging directory in the tree.
//  2. It writes every new file there.
//  3. It moves each old file in there, and each new one to its place.
//  4. It marks the journal as done, and then deletes the directory and the journal.
//
// After an error or a kill before step 4, the files in the staging directory say how far it
// got, and each move is undone.
type journal struct {
	Version int    `json:"version"`
	Staging string `json:"staging"`
	SHA256  bool   `json:"sha256,omitzero"`
	// Moves is empty except during step 3.
	Moves []move `json:"moves,omitzero"`
}

// A move is one edit. Its files in the staging directory are named for its index.
type move struct {
	Path wire.Text `json:"path"`
	// Old and New are hashes in hexadecimal, or "" for no file.
	Old string `json:"old,omitzero"`
	New string `json:"new,omitzero"`
}

func oldName(i int) string { return "old-" + strconv.Itoa(i) }
func newName(i int) string { return "new-" + strconv.Itoa(i) }

func (p *Project) journalPath() string { return filepath.Join(p.Store, "journal") }

func (p *Project) saveJournal(j journal) error {
	data, _ := json.Marshal(j)
	return home.WriteFile(p.journalPath(), data)
}

// A transaction is a journal with its tree open.
type transaction struct {
	journal
	top    *os.Root
	cursor *worktree.Cursor
	buf    []byte
	// written has the new files, for the last of the moves.
	written []file
}

// openTransaction plans the moves for edits, under a new staging directory.
func (p *Project) openTransaction(edits []edit, useSHA256 bool) (*transaction, error) {
	top, err := os.OpenRoot(p.Dir)
	if err != nil {
		return nil, err
	}
	t := &transaction{top: top, cursor: worktree.NewCursor(top), buf: make([]byte, 64<<10)}
	t.journal = journal{Version: storedVersion, Staging: ".hutch-apply-" + rand.Text()[:12], SHA256: useSHA256}
	// Deletions come first, since a file may take the place of a directory, or the reverse.
	deletions := slices.DeleteFunc(slices.Clone(edits), func(e edit) bool { return !e.deletes() })
	for _, e := range append(deletions, slices.DeleteFunc(slices.Clone(edits), edit.deletes)...) {
		t.Moves = append(t.Moves, move{wire.Text(e.path()), hex.EncodeToString([]byte(e.old.Hash)), hex.EncodeToString([]byte(e.new.Hash))})
		if !e.deletes() {
			t.written = append(t.written, file{Path: e.path(), Mode: e.new.Mode, Hash: e.new.Hash})
		}
	}
	return t, nil
}

func (t *transaction) close() {
	t.cursor.Close()
	t.top.Close()
}

// writeHost makes all of the edits in the user's tree, or none.
func (p *Project) writeHost(ctx context.Context, o objects, edits []edit) error {
	if len(edits) == 0 {
		return nil
	}
	t, err := p.openTransaction(edits, o.sha256)
	if err != nil {
		return err
	}
	defer t.close()
	idle := t.journal
	idle.Moves = nil
	for _, step := range []func() error{
		func() error { return p.saveJournal(idle) },
		func() error { return t.stage(ctx, o) },
		func() error { return p.saveJournal(t.journal) },
		t.moveAll,
		func() error { return p.saveJournal(idle) },
	} {
		if err := step(); err != nil {
			if _, undoErr := p.undo(); undoErr != nil {
				return errors.Join(err, undoErr)
			}
			return fmt.Errorf("%w; nothing was changed", err)
		}
	}
	_, err = p.undo() // which has only to clear up
	return err
}

func (t *transaction) stage(ctx context.Context, o objects) error {
	if err := t.top.Mkdir(t.Staging, 0o700); err != nil {
		return err
	}
	staging, err := worktree.OpenDir(t.top, t.Staging)
	if err != nil {
		return err
	}
	defer staging.Close()
	if err := staging.WriteFile(".gitignore", []byte("*\n"), 0o600); err != nil {
		return err
	}
	deletions := len(t.Moves) - len(t.written)
	return o.contents(ctx, t.written, func(i int, f file, content io.Reader) error {
		name := newName(deletions + i)
		if err := worktree.Create(staging, name, f, content, t.buf); err != nil || f.Mode == worktree.Link {
			return worktree.Failure("write", f.Path, err)
		}
		// A file that the user has kept private stays so.
		if old, err := t.top.Lstat(f.Path); err == nil && old.Mode().IsRegular() {
			perm := old.Mode().Perm()
			if f.Mode == worktree.Regular {
				perm &^= 0o111
			} else if perm&0o100 == 0 {
				perm |= 0o100 | perm&0o044>>2
			}
			return staging.Chmod(name, perm)
		}
		return nil
	})
}

func (t *transaction) staged(name string) string { return t.Staging + "/" + name }

// hashAt returns "" if there is no file at a path.
func (t *transaction) hashAt(path string) (string, error) {
	dir, name, err := t.cursor.Parent(path, false)
	var f file
	if err == nil {
		f, err = worktree.Describe(dir, name, t.SHA256, t.buf)
	}
	if worktree.IsAbsent(err) {
		err = nil
	}
	return hex.EncodeToString([]byte(f.Hash)), err
}

func (t *transaction) moveAll() error {
	for i, m := range t.Moves {
		if err := t.move(i, m); err != nil {
			return worktree.Failure("write", string(m.Path), err)
		}
	}
	return nil
}

func (t *transaction) move(i int, m move) error {
	path := string(m.Path)
	if now, err := t.hashAt(path); err != nil {
		return err
	} else if now != m.Old {
		return errors.New("it has changed meanwhile")
	}
	if m.Old != "" {
		if err := t.top.Rename(path, t.staged(oldName(i))); err != nil {
			return err
		}
	}
	if m.New == "" {
		t.cursor.Prune(path)
		return nil
	}
	return t.place(newName(i), path)
}

// place moves a staged file to a path where no file is. No directory on the way is a link.
func (t *transaction) place(staged, path string) error {
	dir, name, err := t.cursor.Parent(path, true)
	if err != nil {
		return err
	}
	if info, err := dir.Lstat(name); err == nil && (!info.IsDir() || dir.Remove(name) != nil) {
		return errors.New("ignored or special files are in its place")
	}
	return t.top.Rename(t.staged(staged), path)
}

// undo takes back the moves of the journal, if there is one, and clears up. It reports whether there were any.
func (p *Project) undo() (undone bool, err error) {
	data, err := os.ReadFile(p.journalPath())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var j journal
	if err := decodeStored(data, p.journalPath(), &j); err != nil {
		return false, err
	}
	t, err := p.openTransaction(nil, j.SHA256)
	if errors.Is(err, fs.ErrNotExist) {
		return false, os.Remove(p.journalPath())
	} else if err != nil {
		return false, err
	}
	defer t.close()
	t.journal = j
	// Without the staging directory, which the user may have deleted, the old files cannot come back.
	if _, err := t.top.Lstat(t.Staging); err != nil {
		t.Moves = nil
	}
	for i, m := range slices.Backward(t.Moves) {
		if err := p.undoMove(t, i, m); err != nil {
			return false, fmt.Errorf("an apply was cut short, and %q cannot be put back from %s: %w", m.Path, filepath.Join(p.Dir, t.Staging), err)
		}
	}
	if undone = len(t.Moves) > 0; undone {
		t.Moves = nil
		if err := p.saveJournal(t.journal); err != nil {
			return false, err
		}
	}
	return undone, cmp.Or(t.top.RemoveAll(t.Staging), os.Remove(p.journalPath()))
}

// undoMove can be cut short and repeated too. It leaves a file that the user has changed since.
func (p *Project) undoMove(t *transaction, i int, m move) error {
	path := string(m.Path)
	has := func(name string) bool {
		_, err := t.top.Lstat(t.staged(name))
		return err == nil
	}
	placed, displaced := m.New != "" && !has(newName(i)), has(oldName(i))
	if !placed && !displaced {
		t.cursor.Prune(path) // its directories may have been made
		return nil
	}
	now, err := t.hashAt(path)
	switch {
	case err != nil:
		return err
	case placed && now == m.New:
		if err := t.top.Rename(path, t.staged(newName(i))); err != nil {
			return err
		}
	case now != "" && displaced:
		p.notifyf("%q has been changed since an apply was cut short, and stays; what it was before is beside it", path)
		path += ".before-" + t.Staging[1:]
	}
	if !displaced {
		t.cursor.Prune(path)
		return nil
	}
	return t.place(oldName(i), path)
}

func (p *Project) undoInterrupted() error {
	undone, err := p.undo()
	if undone {
		p.notifyf("an apply to %s was cut short, and has been undone; the sandbox still has the work", p.Dir)
	}
	return err
}

// Recover undoes an apply that was killed, if there was one.
func (p *Project) Recover(ctx context.Context) error {
	if !exists(p.journalPath()) {
		return nil
	}
	unlock, err := p.lock(ctx)
	if err == nil {
		unlock()
	}
	return err
}
