package project

import (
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

// ApplyBranch gives the user's repository the sandbox's current commit as a branch.
// A branch that exists is only ever moved forward.
func (p *Project) ApplyBranch(ctx context.Context, name string) error {
	b, _, unlock, err := p.begin(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if len(b.Repos) == 0 || !p.hasRepository() {
		return fmt.Errorf("%s is not a git repository, so it has no branches; apply the files", p.Dir)
	}
	r, err := openRepo(ctx, p.Dir)
	if err != nil {
		return err
	}
	ref := "refs/heads/" + name
	if err := r.checkBranch(ctx, name); err != nil {
		return err
	}
	now, err := p.sandboxRefs(ctx, ".")
	if err != nil {
		return err
	} else if now.Commit == "" || now.Commit == b.Repos[0].Commit {
		return errors.New("the sandbox has no commits of its own; commit there first, or apply the files")
	}
	if own, err := r.unknown(ctx, nil, now.Commit); err != nil {
		return err
	} else if own[now.Commit] {
		if err := p.fetchCommits(ctx, r, now.Commit, &b.Repos[0]); err != nil {
			return fmt.Errorf("cannot bring the sandbox's commits: %w", err)
		}
	}
	old, err := r.optional(ctx, "rev-parse", "-q", "--verify", ref)
	if err == nil && old != "" {
		err = r.run(ctx, nil, nil, "merge-base", "--is-ancestor", old, now.Commit)
	}
	if exitStatus(err) == 1 {
		return fmt.Errorf("the branch %q has commits that the sandbox lacks; choose another name", name)
	} else if err != nil {
		return err
	}
	return r.run(ctx, nil, nil, "update-ref", "-m", "hutch apply", ref, now.Commit, old)
}

// checkBranch refuses a name that git would, and a branch whose move would change what a work tree shows.
func (r *repo) checkBranch(ctx context.Context, name string) error {
	if strings.HasPrefix(name, "-") || name == "HEAD" || r.run(ctx, nil, nil, "check-ref-format", "refs/heads/"+name) != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%q cannot be a branch's name; give one such as agent/fix", name))
	}
	list, err := r.output(ctx, "", "worktree", "list", "--porcelain")
	if slices.Contains(strings.Split(list, "\n"), "branch refs/heads/"+name) {
		return fmt.Errorf("the branch %q is checked out; choose another name, and merge that", name)
	}
	return err
}

// fetchCommits has the sandbox's git pack the history of a commit, and checks that apart from the user's repository.
func (p *Project) fetchCommits(ctx context.Context, r *repo, commit string, given *repoState) error {
	quarantine := filepath.Join(p.Store, "incoming")
	if err := cmp.Or(os.RemoveAll(quarantine), os.MkdirAll(filepath.Join(quarantine, "pack"), 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(quarantine)
	pack, err := os.Create(filepath.Join(quarantine, "received"))
	if err != nil {
		return err
	}
	defer pack.Close()
	// The sandbox may have dropped some of the refs that it was given, and the user some of the commits.
	now, err := p.sandboxRefs(ctx, ".")
	if err != nil {
		return err
	}
	common := append(now.tips(), given.Commit)
	lacking, err := r.unknown(ctx, nil, common...)
	if err != nil {
		return err
	}
	revisions := commit + "\n"
	for _, id := range common {
		if id != "" && !lacking[id] {
			revisions += "^" + id + "\n"
		}
	}
	argv := []string{"git", "--git-dir=" + p.gitDir(), "pack-objects", "-q", "--revs", "--stdout", "--delta-base-offset"}
	if err := p.Guest.Run(ctx, argv, revisions, pack); err != nil {
		return err
	}
	// With --strict, git refuses a tree that has a .git or a "..", and a .gitmodules that misleads it.
	receive := func(g git) error {
		if _, err := pack.Seek(0, io.SeekStart); err != nil {
			return err
		}
		return g.run(ctx, pack, nil, "index-pack", "--stdin", "--strict")
	}
	apart := r.with("GIT_OBJECT_DIRECTORY="+quarantine, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+quote(filepath.Join(r.commonDir, "objects")))
	if err := receive(apart); err != nil {
		return err
	} else if err := apart.run(ctx, nil, nil, "rev-list", "--quiet", "--objects", commit+"^{commit}", "--not", "--all"); err != nil {
		return err
	}
	return receive(r.git)
}
