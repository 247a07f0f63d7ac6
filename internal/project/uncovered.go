package project

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A live project's mounts are chosen when its container is made. The checks here find
// what the user has done since that leaves a way to their git open.

// ErrUncovered means that a live project's sandbox can write what it must not, until it has a new container.
var ErrUncovered = errors.New("look at what is there, and recreate the container, which covers it")

// CheckMounts finds the mounts that have gone. Linux drops one when the host deletes what it is
// mounted on, as git does with a directory that another branch lacks, and with any file that it updates.
func (p *Project) CheckMounts(ctx context.Context) error {
	wanted := p.inner(Workspace)
	if len(wanted) == 0 {
		return nil
	}
	mounted, err := p.inSandbox(Workspace).ask(ctx, wire.OpTreeMounts, nil)
	if err != nil {
		return err
	}
	present := pathsOf(mounted)
	if lost := slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(present, name) }); len(lost) > 0 {
		return fmt.Errorf("the sandbox has lost its mount over %s in %s, which was deleted or replaced, and can now write there; %w", quoted(lost), p.Dir, ErrUncovered)
	}
	return nil
}

// CheckHooks finds hooks and included settings that the user's git has come to take from the work tree.
func (p *Project) CheckHooks(ctx context.Context) error {
	if !p.hasRepository() {
		return nil
	}
	r, err := openRepo(ctx, p.Dir)
	if err != nil {
		return err
	}
	files, err := r.obeyed(ctx)
	var protected []string
	for _, file := range files {
		name, inside := p.exposed(file)
		if inside && slices.Contains(p.Mounts, path.Join(Workspace, name)) {
			protected = append(protected, file)
		} else if file == p.Dir || inside && !p.covered(name) && !slices.Contains(protected, filepath.Dir(file)) {
			return fmt.Errorf("git now takes hooks or settings from %q, which the sandbox can write; %w", file, ErrUncovered)
		}
	}
	return err
}

// checkCovered finds the ways in which a live project's sandbox could reach the user's .git after all.
func (p *Project) checkCovered(ctx context.Context) error {
	switch {
	case !p.Live || !isWorkTree(p.Dir):
		return nil
	case !p.hasRepository():
		p.notifyf("%s has a repository that is newer than the sandbox, which can therefore write it; recreate the sandbox to cover it", p.Dir)
		return nil
	case !exists(filepath.Join(p.Dir, ".GIT")):
		return nil
	}
	// The disk ignores letter case, and a mount may cover only one spelling.
	texts, err := p.inSandbox(Workspace).readTexts(ctx, ".GIT", ".GIT/config", ".git", ".git/config")
	if err == nil && (texts[".GIT"] != texts[".git"] || texts[".GIT/config"] != texts[".git/config"]) {
		err = fmt.Errorf("the disk of %s ignores letter case, so the sandbox could reach its .git as .GIT; remove the sandbox, and use a copy of the project", p.Dir)
	}
	return err
}
