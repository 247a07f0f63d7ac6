// Package project gives a sandbox the user's work tree, and brings its work back.
//
// Three trees matter: the host's, the sandbox's, and their base, which is the last state
// that both had in common. The sandbox's work is how its tree differs from the base.
// Applying merges that into the host's tree, and syncing merges the other way.
//
// The bases are kept on the host, in a store that no sandbox can reach. The sandbox holds
// only the id of its base, beside its files, so a snapshot or a fork takes the right one along.
//
// The sandbox never reaches the user's .git, and the host never runs git in a repository
// that the sandbox could write. The sandbox's own repository is written as plain files, and
// what comes back is checked as untrusted data.
package project

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Workspace is where a project is in the sandbox, unless other files are there.
const Workspace = "/workspace"

// A Project is one sandbox's view of a work tree.
type Project struct {
	// Sandbox is the sandbox's name.
	Sandbox string
	// Dir is the top of the work tree on the host.
	Dir string
	// Live says that Dir is mounted in the sandbox, and not copied.
	Live bool
	// Store is the host's directory for the bases. The sandboxes of one work tree share it.
	Store string
	// NoteFile is where the host remembers this sandbox. See [Note].
	NoteFile string
	// Instance tells one container of the sandbox from the next.
	Instance string

	Guest Guest
	// Path is the top of the work tree in the sandbox. [Project.Open] sets it.
	Path string
	// Mounts has the targets of the container's mounts, which a copy leaves alone.
	Mounts []string
	// Writable has the host's directories, other than Dir, in which the sandbox may write.
	Writable []string

	Notify   func(text string)
	Progress func(message string, done, total int64)
}

// ErrUnapplied refuses a step that would drop work that only the sandbox has.
var ErrUnapplied = errors.New("work that has not been applied")

// Find returns the top of the work tree that holds dir, and the way from there to dir.
// Outside a repository, dir is its own top. It runs no git.
func Find(dir string) (top, start string, err error) {
	if dir, err = filepath.Abs(dir); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", "", fmt.Errorf("cannot find the project: %w; start in a directory that exists", err)
	} else if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", "", fmt.Errorf("cannot find the project: %s is not a directory", dir)
	}
	// These hold the user's keys and settings. A repository of dotfiles there is no project either.
	home, _ := os.UserHomeDir()
	home, _ = filepath.EvalSymlinks(home)
	tooWide := func(dir string) bool { return dir == filepath.Dir(dir) || home != "" && within(home, dir) }
	if tooWide(dir) {
		return "", "", fmt.Errorf("the project would be all of %s; start in a project's directory", dir)
	}
	for top = dir; !tooWide(top); top = filepath.Dir(top) {
		if filepath.Base(top) == ".git" {
			return "", "", fmt.Errorf("%s is inside a .git directory; start in the work tree", dir)
		} else if isWorkTree(top) {
			start, err = filepath.Rel(top, dir)
			return top, filepath.ToSlash(start), err
		}
	}
	return dir, ".", nil
}

func isWorkTree(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, ".git"))
	return err == nil && (!info.IsDir() || exists(filepath.Join(dir, ".git", "HEAD")))
}

// Name is the name of a work tree's sandbox, unless the user gives another.
func Name(top string) string {
	sum := sha256.Sum256([]byte("project:" + top))
	return fmt.Sprintf("%s-%x", baseName(top), sum[:4])
}

func baseName(top string) string {
	return cmp.Or(strings.TrimLeft(strings.ToValidUTF8(filepath.Base(top), "_"), `-./\`), "project")
}

// within reports whether a clean path is dir or lies below it.
func within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// The sandbox's repository is at the project's .git. Under a live project whose own .git is
// a file, no directory can be mounted there, and the repository is at DetachedGitDir.
const (
	MountedGitDir  = Workspace + "/.git"
	DetachedGitDir = "/.project.git"
)

// gitDir is where the sandbox's repository is.
func (p *Project) gitDir() string {
	if slices.Contains(p.Mounts, DetachedGitDir) {
		return DetachedGitDir
	}
	return path.Join(p.Path, ".git")
}

// inner lists the container's mounts under dir, relative to it.
func (p *Project) inner(dir string) (paths []string) {
	for _, target := range p.Mounts {
		if rel, ok := strings.CutPrefix(target, dir+"/"); ok {
			paths = append(paths, rel)
		}
	}
	return paths
}

// notifyf passes a notice on.
func (p *Project) notifyf(format string, args ...any) {
	if p.Notify != nil {
		p.Notify(fmt.Sprintf(format, args...))
	}
}

// quoted lists some names for a message.
func quoted(names []string) string {
	const most = 20
	var shown []string
	for _, name := range names[:min(len(names), most)] {
		shown = append(shown, fmt.Sprintf("%q", name))
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(names)-most)
	}
	return strings.Join(shown, ", ")
}
