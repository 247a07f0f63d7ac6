package project

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/worktree"
)

// An edit is how one path differs between two trees. A side that lacks the file is zero.
type edit struct{ old, new file }

func (e edit) path() string {
	if e.old.Path != "" {
		return e.old.Path
	}
	return e.new.Path
}

func (e edit) adds() bool    { return e.old.Mode == worktree.Absent }
func (e edit) deletes() bool { return e.new.Mode == worktree.Absent }

func byPath(a, b file) int { return worktree.Compare(a.Path, b.Path) }

// pairs yields every path of two lists that are in order.
func pairs(old, new []file) iter.Seq[edit] {
	return func(yield func(edit) bool) {
		for len(old)+len(new) > 0 {
			var e edit
			order := len(new) - len(old)
			if len(old) > 0 && len(new) > 0 {
				order = byPath(old[0], new[0])
			}
			if order <= 0 {
				e.old, old = old[0], old[1:]
			}
			if order >= 0 {
				e.new, new = new[0], new[1:]
			}
			if !yield(e) {
				return
			}
		}
	}
}

// compare returns the edits that turn one list into another.
func compare(old, new []file) (edits []edit) {
	for e := range pairs(old, new) {
		if !e.old.Same(e.new) {
			edits = append(edits, e)
		}
	}
	return edits
}

// edited returns a list with the edits made.
func edited(files []file, edits []edit) []file {
	changed := make([]file, len(edits))
	for i, e := range edits {
		changed[i] = e.new
		changed[i].Path = e.path()
	}
	slices.SortFunc(changed, byPath)
	result := make([]file, 0, len(files))
	for pair := range pairs(files, changed) {
		if pair.new.Path == "" {
			result = append(result, pair.old)
		} else if !pair.deletes() {
			result = append(result, pair.new)
		}
	}
	return result
}

// find returns the file at a path, or zero.
func find(files []file, path string) file {
	if i, found := slices.BinarySearchFunc(files, file{Path: path}, byPath); found {
		return files[i]
	}
	return file{}
}

// touched returns a list that has the paths of the edits.
func touched(edits []edit) []file {
	files := make([]file, len(edits))
	for i, e := range edits {
		files[i].Path = e.path()
	}
	return files
}

func pathsOf(files []file) []string {
	paths := make([]string, len(files))
	for i, f := range files {
		paths[i] = f.Path
	}
	return paths
}

// checkPath refuses a path from the sandbox that could lead out of the tree, or into a .git.
func checkPath(path string) error {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." || strings.ContainsRune(name, 0) || worktree.IsGit(name) {
			return fmt.Errorf("the sandbox sent %.200q, which is no file of the project's; nothing was changed", path)
		}
	}
	return nil
}
