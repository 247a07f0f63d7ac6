package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/project"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

func hasProject(c hutch.Config) bool {
	return c.Project == hutch.ProjectCopy || c.Project == hutch.ProjectLive
}

// workTreeName is the name of the sandbox of the work tree that holds dir, by default the current directory.
func workTreeName(dir string) (string, error) {
	top, _, err := project.Find(dir)
	return project.Name(top), err
}

var errSeveral = errors.New("this project has several sandboxes")

// sandboxesOf returns the names of the sandboxes whose project is at top.
func sandboxesOf(all []sandbox.ProjectSandbox, top string) (names []string) {
	for _, s := range all {
		if s.Dir == top {
			names = append(names, s.Name)
		}
	}
	return names
}

// projectSandboxes lists the sandboxes that have a project, with or without a container.
func (a *app) projectSandboxes(ctx context.Context) ([]sandbox.ProjectSandbox, error) {
	cfg, err := a.locate("")
	if err != nil {
		return nil, err
	}
	m, err := sandbox.Dial(ctx, sandbox.ConfigFrom(cfg))
	if err != nil {
		return nil, err
	}
	defer m.Close()
	return m.ProjectSandboxes(), nil
}

// projectSandbox returns the sandbox that -n names, or else that of the project that holds the current directory.
func (a *app) projectSandbox(ctx context.Context) (cfg hutch.Config, err error) {
	all, err := a.projectSandboxes(ctx)
	if err != nil {
		return cfg, err
	}
	name := a.name
	if name == "" {
		if name, err = sandboxHere(all); err != nil {
			return cfg, err
		}
	}
	i := slices.IndexFunc(all, func(s sandbox.ProjectSandbox) bool { return s.Name == name })
	if i < 0 {
		if _, _, err := a.existing(ctx, name); err != nil {
			return cfg, err
		}
		return cfg, fmt.Errorf("the sandbox %q has no project on this machine; hutch ls lists those that have", name)
	} else if all[i].Removed {
		return cfg, fmt.Errorf("the sandbox %q was removed, and its files are kept; to bring it back, run hutch exec -n with that name and --project %s in %s",
			name, all[i].Project, all[i].Dir)
	}
	cfg, err = a.locate(name)
	return asItIs(cfg), err
}

// sandboxHere returns the one sandbox of the project that holds the current directory.
func sandboxHere(all []sandbox.ProjectSandbox) (string, error) {
	top, _, err := project.Find("")
	if err != nil {
		return "", err
	}
	if present := slices.DeleteFunc(slices.Clone(all), func(s sandbox.ProjectSandbox) bool { return s.Removed }); sandboxesOf(present, top) != nil {
		all = present
	}
	names := sandboxesOf(all, top)
	// The project of a plain directory holds those below it too.
	for dir := top; names == nil && dir != filepath.Dir(dir) && !exists(filepath.Join(top, ".git")); {
		dir = filepath.Dir(dir)
		names = sandboxesOf(all, dir)
	}
	switch len(names) {
	case 0:
		return "", fmt.Errorf("a sandbox of the project %s was %w; make one with hutch agent, or hutch shell --project copy", top, hutch.ErrNotFound)
	case 1:
		return names[0], nil
	}
	return "", fmt.Errorf("%w; choose one with -n:\n%s", errSeveral, strings.Join(names, "\n"))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// withProject opens the sandbox that projectSandbox returns, for the length of f.
func (a *app) withProject(ctx context.Context, f func(*hutch.Sandbox) error) error {
	cfg, err := a.projectSandbox(ctx)
	if err != nil {
		return err
	}
	return a.withoutCommands(ctx, cfg, f)
}

// projectCommand completes a command that acts on a project's sandbox.
func (a *app) projectCommand(cmd *cobra.Command, act func(context.Context, *hutch.Sandbox) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = takes(0, 0), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withProject(cmd.Context(), func(box *hutch.Sandbox) error { return act(cmd.Context(), box) })
	}
	a.nameFlag(cmd, "the sandbox's `NAME` (default: that of the project that you are in)")
	return cmd
}

func (a *app) applyCommand() *cobra.Command {
	var branch string
	cmd := a.projectCommand(&cobra.Command{
		Use:   "apply [flags]",
		Short: "Merge the sandbox's changes into your files",
		Long: `Merge what hutch diff shows into your working tree, keeping the edits that you have
made since. Nothing is staged or committed. On a conflict nothing is changed.
It can be repeated as the work goes on.`,
		Example: `  hutch apply
  hutch apply --branch agent/fix`,
	}, func(ctx context.Context, box *hutch.Sandbox) error {
		if branch != "" {
			return a.applyBranch(ctx, box, branch)
		}
		return a.applyFiles(ctx, box)
	})
	cmd.Flags().Var(text{&branch}, "branch", "bring the commits as the branch `NAME`, and leave your files alone")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) applyFiles(ctx context.Context, box *hutch.Sandbox) error {
	defer guardApply(box)()
	files, err := box.Apply(ctx)
	if _, conflict := errors.AsType[*hutch.ConflictError](err); conflict {
		return hint.With(err, "make the two agree, or have hutch apply --branch NAME bring the commits for git to merge")
	} else if err != nil {
		return err
	}
	if box.HostDirMount() != "" {
		a.notify("a live project's files are yours already, and hutch diff now starts from them; --branch brings its commits")
	} else if len(files) == 0 {
		a.notify("nothing to apply")
	}
	return a.printChanges(files)
}

func (a *app) applyBranch(ctx context.Context, box *hutch.Sandbox, branch string) error {
	if err := box.ApplyBranch(ctx, branch); err != nil {
		return err
	}
	changes, err := box.Changes(ctx)
	if err != nil {
		return err
	}
	a.warnOf(changes.Files)
	if changes.Unapplied {
		a.notify("the sandbox has more work, which is not committed or is on another branch")
	}
	if a.json {
		return printJSON(map[string]any{"branch": branch, "unapplied": changes.Unapplied})
	}
	return printLine("the branch %s has the sandbox's commits", branch)
}

func (a *app) syncCommand() *cobra.Command {
	var opts hutch.SyncOptions
	cmd := a.projectCommand(&cobra.Command{
		Use:   "sync [flags]",
		Short: "Bring your newer files and commits into the sandbox",
		Long: `Merge what you have changed and committed into the sandbox, keeping its own work.
On a conflict nothing is changed.`,
		Example: "  git pull && hutch sync",
	}, func(ctx context.Context, box *hutch.Sandbox) error {
		files, err := box.Sync(ctx, opts)
		if _, conflict := errors.AsType[*hutch.ConflictError](err); conflict {
			return hint.With(err, "make the two agree, or pass --force to give the sandbox your version")
		} else if err != nil {
			return err
		}
		for i := range files {
			files[i].Warning = "" // these files are the user's
		}
		if len(files) == 0 {
			a.notify("the sandbox's files are up to date")
		}
		return a.printChanges(files)
	})
	cmd.Flags().BoolVar(&opts.Force, "force", false, "on a conflict, drop the sandbox's version of the file")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) discardCommand() *cobra.Command {
	var opts hutch.DiscardOptions
	cmd := a.projectCommand(&cobra.Command{
		Use:   "discard [flags]",
		Short: "Start the sandbox's project again from your files",
		Long: `Delete the sandbox's copy of the project, ignored files included, and copy yours
again. The rest of the sandbox stays. A live project's files are yours and stay
too: only the sandbox's own repository starts again.`,
		Example: "  hutch discard --force",
	}, func(ctx context.Context, box *hutch.Sandbox) error {
		if err := box.Discard(ctx, opts); errors.Is(err, hutch.ErrUnapplied) {
			return hint.With(err, hint.Force)
		} else if err != nil {
			return err
		} else if box.HostDirMount() != "" {
			return printLine("the repository of %s has started again from yours; your files are as they were", box.Name())
		}
		return printLine("%s has started again from your files", box.Name())
	})
	cmd.Flags().BoolVar(&opts.Force, "force", false, "drop work that has not been applied")
	return cmd
}

// printChanges lists files on stdout, and points out on stderr those that deserve a look.
func (a *app) printChanges(files []hutch.Change) error {
	if a.json {
		return printJSON(files)
	}
	var t table
	for _, f := range files {
		t.add(f.Kind, f.Path)
	}
	err := t.print()
	a.warnOf(files)
	return err
}

// mostListed is how many files a message names.
const mostListed = 20

func (a *app) warnOf(files []hutch.Change) {
	for _, f := range files {
		if f.Warning != "" {
			a.notify(fmt.Sprintf("look at %s: %s", cell(f.Path), f.Warning))
		}
	}
}

// summarizeProject says on stderr what the sandbox has changed in its project, and what to type next.
// It says nothing for a sandbox that has no project.
func (a *app) summarizeProject(ctx context.Context, box *hutch.Sandbox) error {
	if box.ProjectPath() == "" {
		return nil
	}
	changes, err := box.Changes(ctx)
	if err != nil {
		return err
	} else if len(changes.Files) == 0 && !changes.Unapplied {
		a.say("the sandbox has changed nothing in the project")
		return nil
	}
	lines := []string{fmt.Sprintf("the sandbox has changed %d files:", len(changes.Files))}
	if len(changes.Files) == 1 {
		lines[0] = "the sandbox has changed 1 file:"
	} else if len(changes.Files) == 0 {
		lines[0] = "the sandbox has commits that you lack, and its files are as they were"
	}
	for _, f := range changes.Files[:min(len(changes.Files), mostListed)] {
		lines = append(lines, fmt.Sprintf("  %-9s %s", f.Kind, cell(f.Path)))
	}
	if more := len(changes.Files) - mostListed; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", more))
	}
	a.say(strings.Join(lines, "\n"))
	a.warnOf(changes.Files)

	which := a.choiceOf(ctx, box)
	next := table{{"hutch diff" + which, "shows the changes"}}
	if box.HostDirMount() == "" {
		next.add("hutch apply"+which, "merges them into your files")
	}
	if changes.Commits {
		next.add("hutch apply"+which+" --branch NAME", "brings the commits as a branch")
	}
	if box.HostDirMount() == "" {
		next.add("hutch discard"+which+" --force", "drops them")
	}
	lines = []string{"next:"}
	width := len(slices.MaxFunc(next, func(a, b []string) int { return len(a[0]) - len(b[0]) })[0])
	for _, row := range next {
		lines = append(lines, fmt.Sprintf("  %-*s  %s", width, row[0], row[1]))
	}
	a.say(strings.Join(lines, "\n"))
	return nil
}

// choiceOf returns the flags that the next command needs in order to act on box.
func (a *app) choiceOf(ctx context.Context, box *hutch.Sandbox) (flags string) {
	word := func(s string) string {
		if strings.Trim(strings.ToLower(s), "abcdefghijklmnopqrstuvwxyz0123456789-_./") == "" {
			return s
		}
		return "'" + strings.ReplaceAll(cell(s), "'", `'\''`) + "'"
	}
	for _, flag := range [][2]string{{"--config", a.configFile}, {"--profile", a.profile}} {
		if flag[1] != "" {
			flags += " " + flag[0] + " " + word(flag[1])
		}
	}
	all, _ := a.projectSandboxes(ctx)
	if name, err := sandboxHere(all); err == nil && name == box.Name() {
		return flags
	}
	return flags + " -n " + word(box.Name())
}
