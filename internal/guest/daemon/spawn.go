//go:build linux

package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/shell"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// spawn starts a program with no session behind it.
func (d *daemon) spawn(req *wire.Request) (*process, error) {
	want := req.Spawn
	if want == nil || len(want.Argv) == 0 {
		return nil, wire.Failure(fs.ErrInvalid, "the request has no command")
	}
	if d.gauge.Below(roomToRun) {
		d.makeRoom()
	}
	d.stores.Refresh()
	c, err := d.findCaller(req.Caller)
	if err != nil {
		return nil, err
	}
	spec := proc.Spec{Dir: c.resolve(req.Path), User: c.User, Terminal: want.Terminal != nil}
	if info, err := os.Stat(spec.Dir); err != nil || !info.IsDir() {
		if req.Path != "" {
			return nil, wire.Failure(fs.ErrInvalid, fmt.Sprintf("cwd '%s' does not exist, or is not a directory; make it first, or name another", spec.Dir))
		}
		spec.Dir = "/" // for an account with no home
	}
	for _, name := range want.Unset {
		delete(c.vars, name)
	}
	maps.Copy(c.vars, want.Env)
	for _, arg := range want.Argv {
		spec.Argv = append(spec.Argv, string(arg))
	}
	if spec.Path = lookPath(spec.Argv[0], c.vars["PATH"]); spec.Path == "/bin/bash" {
		// The SDKs ask for this one, whatever the image has.
		spec.Path = cmp.Or(d.findShell(true), d.findShell(false), spec.Path)
		spec.Argv[0] = spec.Path
	} else if spec.Path == "" {
		return nil, wire.Failure(fs.ErrInvalid, fmt.Sprintf("%q is not on the sandbox's PATH; install it, or give its full path", spec.Argv[0]))
	}
	keepPath(spec.Argv, c.vars)
	spec.Env = formatEnv(c.vars)

	p, err := openStreams(c.User, want.Terminal)
	if err != nil {
		return nil, err
	}
	spec.Files = slices.Clone(p.theirs)
	if !want.Stdin && !p.terminal {
		p.stdin.Close()
		// Programs such as ripgrep would search an empty pipe in place of the directory.
		if null, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err == nil {
			defer syscall.Close(null)
			spec.Files[0] = null
		}
	}
	child, err := d.parent.Start(spec)
	if err != nil {
		p.close()
		return nil, describeSpawnFailure(spec, err)
	}
	p.handOff()
	return &process{
		Process: child, pipes: p, name: fmt.Sprint("process ", child.PID),
		spawned: &spawned{tag: req.Tag, config: want.Config, released: make(chan struct{}), ended: make(chan struct{})},
	}, nil
}

func describeSpawnFailure(spec proc.Spec, err error) error {
	text := fmt.Sprintf("cannot run %s in %s as uid %d: %v", spec.Path, spec.Dir, spec.User.UID, err)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return describeStartFailure(err)
	case errors.Is(err, syscall.E2BIG):
		text += "; Linux takes 128 KiB for a command or a variable, so write it to a file first"
	}
	return wire.Failure(fs.ErrInvalid, text)
}

const pathKeeper = wire.RunDir + "/keep-path.bash"

// keepPathScript runs after the profiles, and then leaves no trace.
const keepPathScript = shell.RestorePath + `
[ "${BASH_ENV-}" != ` + pathKeeper + ` ] || unset BASH_ENV
[ "${PROMPT_COMMAND-}" != ". ` + pathKeeper + `" ] || unset PROMPT_COMMAND
`

// keepPath has a login bash restore the image's PATH, which Debian's profile
// replaces. It uses a hook that bash reads after the profiles, if that is free.
func keepPath(argv []string, vars env) {
	options := argv[1:min(len(argv), 3)]
	if filepath.Base(argv[0]) != "bash" || !slices.Contains(options, "-l") {
		return
	}
	hook, value := "BASH_ENV", wire.Text(pathKeeper)
	if slices.Contains(options, "-i") {
		hook, value = "PROMPT_COMMAND", ". "+pathKeeper
	}
	if _, taken := vars[hook]; taken {
		return
	}
	if _, err := os.Stat(pathKeeper); err != nil {
		temp := pathKeeper + newID()
		if os.WriteFile(temp, []byte(keepPathScript), 0o644) != nil || os.Rename(temp, pathKeeper) != nil {
			os.Remove(temp)
			return
		}
	}
	vars[hook], vars["__hutch_path"] = value, vars["PATH"]
}
