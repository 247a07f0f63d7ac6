package project

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// A Mount goes over a part of a live project's own mount.
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// Covers returns the mounts that keep a live project's sandbox from all that tells the user's
// git what to run. It also returns where the sandbox's own repository is to be mounted, which
// is "" for a plain directory.
func (p *Project) Covers(ctx context.Context) (gitDir string, mounts []Mount, err error) {
	unlock, err := p.lock(ctx)
	if err != nil {
		return "", nil, err
	}
	defer unlock()
	planned := *p
	planned.Path, planned.Mounts = Workspace, []string{MountedGitDir}
	c := &covering{Project: &planned, mounts: map[string]Mount{}}
	if info, err := os.Lstat(filepath.Join(p.Dir, ".git")); err == nil && info.Mode()&os.ModeSymlink != 0 {
		return "", nil, fmt.Errorf("the .git of %s is a link, which no mount can cover; use a copy of the project", p.Dir)
	} else if isWorkTree(p.Dir) && info.IsDir() {
		gitDir = MountedGitDir
	} else if isWorkTree(p.Dir) {
		gitDir, planned.Mounts = DetachedGitDir, append(planned.Mounts, DetachedGitDir)
		c.coverWith(".git", "gitdir: "+gitDir+"\n")
	}
	checkout, err := planned.readCheckout(ctx)
	if err != nil {
		return "", nil, err
	}
	for _, r := range checkout.repos {
		if err := c.coverRepo(ctx, r); err != nil {
			return "", nil, err
		}
	}
	// The user's git looks inside a submodule that is not checked out as soon as it has a .git.
	for _, name := range checkout.vacant {
		if dir := filepath.Join(p.Dir, name); exists(dir) && p.CheckSource(dir) == nil && !exists(filepath.Join(dir, ".git")) {
			c.protect(dir)
		}
	}
	err = p.findRepositories(ctx, func(name string, _ *os.Root) (enter bool) {
		switch _, covered := c.mounts[name]; {
		case covered || name == ".git":
		case path.Base(name) != "HEAD":
			c.hide(name)
		case p.armed(ctx, filepath.Join(p.Dir, path.Dir(name))):
			c.protect(filepath.Join(p.Dir, path.Dir(name)))
		}
		return false
	}, p.warnOfClosed)
	return gitDir, c.list(), cmp.Or(err, c.err)
}

// A covering gathers mounts, by their paths in the project.
type covering struct {
	*Project
	mounts map[string]Mount
	err    error // the first
}

func (c *covering) coverRepo(ctx context.Context, r *repo) error {
	if r.Path != "." {
		c.coverWith(string(r.Path)+"/.git", c.gitFile(r))
	}
	for _, dir := range []string{r.gitDir, r.commonDir} {
		if name, inside := c.exposed(dir); inside {
			c.hide(name)
		}
	}
	hooks := r.hooksDir()
	if _, inside := c.exposed(hooks); inside {
		if err := os.MkdirAll(hooks, 0o777); err != nil {
			return err
		}
	}
	files, err := r.obeyed(ctx)
	for _, file := range files {
		c.protect(file)
	}
	return err
}

func (r *repo) hooksDir() string {
	return realPath(r.dir, cmp.Or(r.config["core.hookspath"], filepath.Join(r.commonDir, "hooks")))
}

// obeyed lists the directories and files, wherever they are, from which git takes hooks and included settings.
func (r *repo) obeyed(ctx context.Context) (files []string, err error) {
	hooks := r.hooksDir()
	// Husky's hooks, in a directory called "_", run the scripts beside that.
	if filepath.Base(hooks) == "_" {
		files = append(files, filepath.Dir(hooks))
	}
	files = append(files, hooks)
	entries, _ := os.ReadDir(hooks)
	for _, entry := range entries {
		if script := realPath(hooks, entry.Name()); exists(script) {
			files = append(files, script)
		}
	}
	includes, err := r.optional(ctx, "config", "-z", "--show-origin", "--get-regexp", `^include(if\..*)?\.path$`)
	for entry := range slices.Chunk(fields(includes), 2) {
		_, included, _ := strings.Cut(entry[len(entry)-1], "\n")
		files = append(files, realPath(filepath.Dir(realPath(r.dir, strings.TrimPrefix(entry[0], "file:"))), included))
	}
	return files, err
}

// exposed returns the path in the project of a host's file that the sandbox would otherwise reach.
func (p *Project) exposed(file string) (name string, ok bool) {
	name, ok = strings.CutPrefix(file, p.Dir+"/")
	return name, ok && !slices.Contains(strings.Split(name, "/"), ".git")
}

// protect makes a host's file or directory read-only, if it is in the project.
func (c *covering) protect(file string) {
	name, inside := c.exposed(file)
	if file == c.Dir || inside && (!exists(file) || c.CheckSource(file) != nil) {
		c.err = cmp.Or(c.err, fmt.Errorf("git takes hooks or settings from %s, which the sandbox could write; create or move that, or use a copy of the project", file))
	} else if inside {
		c.mounts[name] = Mount{Source: file, ReadOnly: true}
	}
}

// hide covers a directory or a file with an empty one.
func (c *covering) hide(name string) {
	info, err := os.Lstat(filepath.Join(c.Dir, name))
	switch {
	case err != nil || info.Mode()&os.ModeSymlink != 0: // a link leads out of the mount, or to what is covered in its own right
	case info.IsDir():
		empty := filepath.Join(c.Store, "covers", "empty")
		c.mounts[name], c.err = Mount{Source: empty, ReadOnly: true}, cmp.Or(c.err, os.MkdirAll(empty, 0o755))
	default:
		c.coverWith(name, "")
	}
}

// coverWith covers a file with one that has the given text.
func (c *covering) coverWith(name, text string) {
	source := filepath.Join(c.Store, "covers", fmt.Sprintf("%.12x", sha256.Sum256([]byte(text))))
	if !exists(source) {
		c.err = cmp.Or(c.err, home.WriteFile(source, []byte(text)), os.Chmod(source, 0o644))
	}
	c.mounts[name] = Mount{Source: source, ReadOnly: true}
}

// list adds a mount of each directory on the way to a cover. A mount point cannot be renamed,
// and any other directory could be moved aside with the cover in it.
func (c *covering) list() (mounts []Mount) {
	for _, name := range slices.Sorted(maps.Keys(c.mounts)) {
		var pins []string
		needed := true
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			above, mounted := c.mounts[dir]
			if !mounted {
				pins = append(pins, dir)
			} else if above.ReadOnly {
				// Only what is to be hidden needs a mount inside one that shows the user's files.
				pins, needed = nil, needed && within(above.Source, c.Dir) && !within(c.mounts[name].Source, c.Dir)
			}
		}
		if !needed {
			delete(c.mounts, name)
			continue
		}
		for _, dir := range pins {
			c.mounts[dir] = Mount{Source: filepath.Join(c.Dir, dir)}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.mounts)) {
		m := c.mounts[name]
		m.Target = path.Join(Workspace, name)
		mounts = append(mounts, m)
	}
	return mounts
}

// CheckSource refuses to let an engine mount a part of the project that has become a link,
// which the engine would follow.
func (p *Project) CheckSource(source string) error {
	if isBelow(source, p.Dir) && realPath(p.Dir, source) != source {
		return fmt.Errorf("%s has become a link", source)
	}
	return nil
}
