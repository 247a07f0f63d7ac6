package project

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Change is one file that differs. It has the fields of hutch.Change.
type Change struct {
	Path    string
	Kind    string
	Warning string
}

// Changes is the sandbox's work. It has the fields of hutch.Changes.
type Changes struct {
	Files     []Change
	Commits   bool
	Unapplied bool
}

// edits returns how the sandbox's files differ from the base, by the sandbox's own account.
func (p *Project) edits(ctx context.Context, b *base) (files []file, edits []edit, err error) {
	t := p.sandboxTree(b)
	if files, err = t.list(ctx, b.files); err != nil {
		return nil, nil, err
	}
	// A mount hides the sandbox's files, and has not deleted them.
	edits = slices.DeleteFunc(compare(b.files, files), func(e edit) bool { return t.skips(e.path()) })
	return files, edits, nil
}

// work is edits, with the contents brought into the store.
func (p *Project) work(ctx context.Context, o objects, b *base) ([]edit, error) {
	_, edits, err := p.edits(ctx, b)
	if err != nil {
		return nil, err
	}
	return o.fetch(ctx, p.sandboxTree(b), edits)
}

// Changes describes the sandbox's work.
func (p *Project) Changes(ctx context.Context) (Changes, error) {
	b, o, unlock, err := p.begin(ctx)
	if err != nil {
		return Changes{}, err
	}
	defer unlock()
	edits, err := p.work(ctx, o, b)
	if err != nil {
		return Changes{}, err
	}
	var c Changes
	if c.Commits, c.Unapplied, err = p.judge(ctx, b, edits); err == nil {
		c.Files, err = p.describe(ctx, o, edits)
	}
	return c, err
}

// Unapplied reports whether the sandbox has work that the host lacks. It writes nothing to the sandbox.
func (p *Project) Unapplied(ctx context.Context) (bool, error) {
	id, err := p.locate(ctx)
	if err != nil {
		return false, err
	}
	if id == "" {
		// Without its base, whatever is there may be work.
		note, err := ReadNote(p.NoteFile)
		if err != nil || note == nil || note.Base == "" {
			return false, err
		}
		p.Path = note.Path
		vacant, err := p.filled().vacant(ctx)
		return !vacant && err == nil, err
	}
	b, err := p.loadBase(id)
	if err != nil {
		return false, err
	}
	return p.unapplied(ctx, b)
}

func (p *Project) unapplied(ctx context.Context, b *base) (unapplied bool, err error) {
	var edits []edit
	if !p.Live {
		_, edits, err = p.edits(ctx, b)
	}
	if err == nil {
		_, unapplied, err = p.judge(ctx, b, edits)
	}
	return unapplied, err
}

// judge reports whether the sandbox's current branch has commits that the user's repository
// lacks, and whether anything of the sandbox's would be lost with it.
func (p *Project) judge(ctx context.Context, b *base, edits []edit) (commits, unapplied bool, err error) {
	if p.Live {
		edits = nil
	}
	if len(b.Repos) == 0 {
		return false, len(edits) > 0, nil
	}
	now, err := p.sandboxRefs(ctx, ".")
	if err != nil {
		return false, false, err
	}
	// The current branch of a copy is applied once its files are. Other branches are not.
	tips := []string{now.Commit}
	for name, id := range now.Refs {
		if strings.HasPrefix(name, "refs/heads/") || name == "refs/stash" {
			tips = append(tips, id)
		}
	}
	user := userGit(p.Dir)
	own, err := user.unknown(ctx, &b.Repos[0], tips...)
	commits = own[now.Commit]
	if delete(own, b.Applied); !p.Live && b.Applied != "" {
		delete(own, now.Commit)
	}
	if err != nil || len(own) > 0 || len(edits) == 0 || commits || !isWorkTree(p.Dir) || now.Commit == b.Repos[0].Commit {
		return commits, len(own) > 0 || len(edits) > 0, err
	}
	// The user has the commit, as a branch perhaps, and with it whatever has not changed since.
	kept, err := user.committed(ctx, now.Commit)
	return false, slices.ContainsFunc(edits, func(e edit) bool { return !find(kept, e.path()).Same(e.new) }), err
}

// DiffOptions has the fields of hutch.DiffOptions.
type DiffOptions struct {
	Stat   bool
	Binary bool
}

// Diff writes the sandbox's work as a patch, and returns the files in it.
func (p *Project) Diff(ctx context.Context, w io.Writer, opts DiffOptions) ([]Change, error) {
	b, o, unlock, err := p.begin(ctx)
	if err != nil {
		return nil, err
	}
	edits, err := p.work(ctx, o, b)
	unlock() // w may be a pager that stays open for long
	if err != nil || len(edits) == 0 {
		return nil, err
	}
	args := []string{"--patch"}
	if opts.Stat {
		args = []string{"--stat", "--summary"}
	} else if opts.Binary {
		args = []string{"--binary"}
	}
	changes, err := p.describe(ctx, o, edits)
	if err != nil {
		return nil, err
	}
	return changes, o.diff(ctx, edits, w, args...)
}

// diff runs git's diff, with renames, on edits whose contents are in the store.
func (o objects) diff(ctx context.Context, edits []edit, w io.Writer, args ...string) error {
	scratch, err := os.MkdirTemp("", "hutch-diff-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	attributes, err := o.disguisedTexts(ctx, edits)
	if err := cmp.Or(err, os.WriteFile(filepath.Join(scratch, "attributes"), attributes, 0o600)); err != nil {
		return err
	}
	// Two commits of the edited files alone, which no ref keeps.
	var script strings.Builder
	for mark, side := range []func(edit) file{func(e edit) file { return e.old }, func(e edit) file { return e.new }} {
		fmt.Fprintf(&script, "commit refs/diff\nmark :%d\ncommitter hutch <> 0 +0000\ndata 0\ndeleteall\n", mark+1)
		for _, e := range edits {
			if f := side(e); f.Path != "" {
				fmt.Fprintf(&script, "M %o %x %s\n", f.Mode, f.Hash, quote(f.Path))
			}
		}
		script.WriteString("\n")
	}
	script.WriteString("get-mark :2\nreset refs/diff\n")
	commit, err := o.output(ctx, script.String(), "fast-import", "--quiet")
	if err != nil {
		return err
	}
	command := []string{"-c", "core.attributesFile=" + filepath.Join(scratch, "attributes"), "diff-tree", "--no-commit-id", "-r", "-M"}
	failing := &failingWriter{w: w}
	err = o.run(ctx, nil, failing, slices.Concat(command, args, []string{commit})...)
	return cmp.Or(failing.err, err)
}

// A failingWriter remembers an error, which a program that it stops would hide behind its own.
type failingWriter struct {
	w   io.Writer
	err error
}

func (f *failingWriter) Write(p []byte) (n int, err error) {
	n, f.err = f.w.Write(p)
	return n, f.err
}

// disguisedTexts returns attributes that make git show the lines of files that it would
// call binary for a NUL. One in a comment would otherwise hide all of a script.
func (o objects) disguisedTexts(ctx context.Context, edits []edit) (attributes []byte, err error) {
	const sniffed, largest = 8000, 1 << 20 // git looks as far as the first
	var files []file
	for _, e := range edits {
		if !e.deletes() && e.new.Size <= largest {
			files = append(files, e.new)
		}
	}
	in := bufio.NewReaderSize(nil, sniffed)
	err = o.contents(ctx, files, func(_ int, f file, content io.Reader) error {
		in.Reset(content)
		start, err := in.Peek(sniffed)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if bytes.IndexByte(start, 0) < 0 {
			return nil
		}
		printable := 0
		for _, c := range start {
			if ' ' <= c && c <= '~' || c == '\n' || c == '\t' {
				printable++
			}
		}
		if printable >= len(start)*3/4 || bytes.HasPrefix(start, []byte("#!")) {
			glob := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(f.Path)
			attributes = fmt.Appendf(attributes, "%s diff\n", quote("/"+glob))
		}
		return nil
	})
	return attributes, err
}

// renames maps the old path of each file that the edits have moved to its new one.
func (o objects) renames(ctx context.Context, edits []edit) (map[string]string, error) {
	edits = slices.DeleteFunc(slices.Clone(edits), func(e edit) bool { return !e.adds() && !e.deletes() })
	var list strings.Builder
	err := o.diff(ctx, edits, &list, "--name-status", "--diff-filter=R", "-z")
	moved := map[string]string{}
	for entry := range slices.Chunk(fields(list.String()), 3) {
		if len(entry) == 3 {
			moved[entry[1]] = entry[2]
		}
	}
	return moved, err
}
