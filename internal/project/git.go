package project

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// A git runs the host's git in one repository: the user's, or the store's.
type git struct {
	dir string
	env []string
}

// userGit runs git in the user's repository, with the user's configuration. It is for
// commands that run no filter, and it turns off the other ways in which they could start a program.
func userGit(dir string) git {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") && !strings.HasPrefix(entry, "GIT_CONFIG_")
	})
	return git{dir, append(env, "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1", "LC_ALL=C")}
}

// bareGit runs git in a repository of hutch's own, with no configuration of the user's.
func bareGit(dir string) git {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") || strings.HasPrefix(entry, "HOME=") || strings.HasPrefix(entry, "XDG_CONFIG_HOME=")
	})
	return git{dir, append(env, "GIT_DIR="+dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "LC_ALL=C")}
}

// with adds variables.
func (g git) with(env ...string) git { return git{g.dir, slices.Concat(g.env, env)} }

func (g git) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "git", append([]string{"-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull}, args...)...)
	cmd.Dir, cmd.Env = g.dir, g.env
	return cmd
}

// run runs a command to its end. in and out may be nil.
func (g git) run(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	var complaint bytes.Buffer
	cmd := g.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, &complaint
	err := cmd.Run()
	switch {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("a project needs git on this machine, and none is on the PATH; install it")
	case complaint.Len() > 0:
		return fmt.Errorf("git failed in %s (%w): %.1000s", g.dir, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return fmt.Errorf("git failed in %s: %w", g.dir, err)
}

// output returns what a command prints, without the last newline.
func (g git) output(ctx context.Context, input string, args ...string) (string, error) {
	var out strings.Builder
	err := g.run(ctx, strings.NewReader(input), &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// optional is output for a command whose status 1 means that there is no such thing.
func (g git) optional(ctx context.Context, args ...string) (string, error) {
	out, err := g.output(ctx, "", args...)
	if exitStatus(err) == 1 {
		return "", nil
	}
	return out, err
}

// exitStatus is -1 if err is not that of a program that has ended by itself.
func exitStatus(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

// fields splits the output of a command that was given -z.
func fields(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}

// quote writes a path as git's own formats read it, whatever bytes it has.
func quote(name string) string {
	var b strings.Builder
	b.WriteByte('"')
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	b.WriteByte('"')
	return b.String()
}
