package project

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// HostMoved is a text that changes whenever the user commits, changes branch, or changes
// the config or the hooks. It runs no git.
func (p *Project) HostMoved() string {
	if !p.hasRepository() {
		return ""
	}
	gitDir := followDotGit(p.Dir)
	commonDir := commonDirOf(gitDir)
	head, _ := readSmall(filepath.Join(gitDir, "HEAD"))
	tip, _ := readSmall(filepath.Join(commonDir, strings.TrimSpace(strings.TrimPrefix(head, "ref: "))))
	state := head + tip
	for _, dir := range []string{commonDir, gitDir} {
		for _, name := range []string{"packed-refs", "reftable", "config", "config.worktree", "hooks"} {
			if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
				state += fmt.Sprint(info.ModTime(), info.Size())
			}
		}
	}
	return state
}

// Follow gives a live project's repository the commits that the user has made, if there are any.
func (p *Project) Follow(ctx context.Context) error {
	if !p.hasRepository() {
		return nil
	}
	b, o, unlock, err := p.begin(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	now := &repo{git: userGit(p.Dir)}
	if err := now.readHead(ctx); err != nil || len(b.Repos) == 0 || now.Commit == b.Repos[0].Commit && now.Branch == b.Repos[0].Branch {
		return err
	}
	return p.follow(ctx, o, b)
}

// follow also moves the base along the user's commits, which are no work of the sandbox's.
func (p *Project) follow(ctx context.Context, o objects, b *base) error {
	c, err := p.readCheckout(ctx)
	if err != nil || len(c.repos) == 0 {
		return err
	}
	if _, err := p.updateRepos(ctx, o, c, b, ""); err != nil {
		return err
	}
	next := c.base()
	next.files = b.files
	for _, r := range c.repos {
		was := cmp.Or(b.repo(r.Path), &repoState{})
		if was.Commit == r.Commit {
			continue
		}
		before, err := o.committed(ctx, was.Commit)
		if err != nil {
			return err
		}
		after, err := o.committed(ctx, r.Commit)
		if err != nil {
			return err
		}
		for _, files := range [][]file{before, after} {
			for i := range files {
				files[i].Path = path.Join(string(r.Path), files[i].Path)
			}
		}
		next.files = edited(next.files, compare(before, after))
	}
	_, err = p.setBase(ctx, next)
	return err
}
