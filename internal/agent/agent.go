// Package agent sets a coding agent up in a sandbox: its program, its key, the hosts that
// it needs, and the user's own instructions and settings.
//
// A caller picks an [Agent], has [Agent.Egress] complete the sandbox's rules, opens the
// sandbox, and runs the command that [Agent.Prepare] returns.
package agent

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/agent/npm"
)

// An Agent describes how to get and run one coding agent.
type Agent struct {
	Name string

	// Package is the agent's name on npm, and Version an exact version or a tag. Without a
	// Package, the arguments name a program that the sandbox has.
	Package, Version string
	// Builds has the native program for each platform. One with no C library serves them all.
	Builds map[Platform]Build
	// Script is the file in Package that Node runs, for an agent that has no Builds.
	Script string

	// Keys are those that the agent can use. It gets the first that the user has, or with
	// EveryKey all of them.
	Keys     []Key
	EveryKey bool
	// Hosts are what it must reach besides its keys' hosts.
	Hosts []string
	Env   map[string]string

	// Flags keep it from asking for permission.
	Flags []Flag
	// Headless is the subcommand that needs no terminal, if there is one.
	Headless      string
	HeadlessFlags []Flag

	// Personal lists the files and directories, under the user's home, that are copied in.
	Personal []string
	Settings []Settings
	// URL is the provider's address, for Settings that name it. A gateway's takes its place.
	URL string
	// Moved has each variable that moves a directory of the home, with that directory.
	Moved map[string]string
}

// A Build is one of a package's optional dependencies, and the program in it.
type Build struct{ Package, Program string }

// A Flag is one for hutch to pass, followed by any others that the user may pass in its place.
type Flag []string

// Find returns the agent that NAME or NAME@VERSION stands for.
func Find(nameAndVersion string) (Agent, error) {
	name, version, pinned := strings.Cut(nameAndVersion, "@")
	if !pinned {
		version = "latest"
	}
	for _, a := range All() {
		if a.Name != name {
			continue
		} else if version == "" {
			return a, fmt.Errorf("no version follows the @; write one, or just %s for the latest", name)
		}
		a.Version = version
		return a, nil
	}
	return Agent{}, fmt.Errorf("hutch knows no agent called %.40q; choose one of %s, or put -- before a command that the image has",
		name, strings.Join(Names(), ", "))
}

// Names returns the names of the agents that hutch can fetch.
func Names() (names []string) {
	for _, a := range All() {
		names = append(names, a.Name)
	}
	return names
}

// Other describes an agent that the sandbox has already, and that hutch knows nothing about.
func Other(program string) Agent {
	return Agent{Name: path.Base(program), Keys: modelKeys(), EveryKey: true}
}

// A Host is what an agent needs from the user's machine.
type Host struct {
	// Getenv reads the variables that hold keys and move directories.
	Getenv func(string) string
	// Environ is searched for secrets that the user's files must not carry in.
	Environ  []string
	Packages *npm.Client
	// Notify hears what the user should know.
	Notify func(text string)
}

// A Run is how the user wants an agent started.
type Run struct {
	Args     []string
	Headless bool
	Keys     []Key // from [Agent.FindKeys]
}

// Prepare puts the agent's program and settings in the sandbox, and returns the command
// that starts it. Two calls for one sandbox must not overlap.
func (a Agent) Prepare(ctx context.Context, box *hutch.Sandbox, host Host, run Run) (hutch.Command, error) {
	inside, err := a.probe(ctx, box, run.Keys)
	if err != nil {
		return hutch.Command{}, err
	}
	cmd := hutch.Command{Argv: a.arguments(run), Dir: inside.dir, Env: map[string]string{}, Timeout: hutch.Unlimited}
	maps.Copy(cmd.Env, a.Env)
	for _, k := range run.Keys {
		if k.url != "" {
			cmd.Env[k.URLEnv] = k.url
		}
	}
	if colours := host.Getenv("COLORTERM"); colours != "" && !run.Headless {
		cmd.Env["COLORTERM"] = colours
	}
	if a.Package == "" {
		return cmd, nil
	}
	program, err := a.install(ctx, inside, host.Packages)
	if err != nil {
		return cmd, err
	}
	cmd.Argv = append(program, cmd.Argv...)
	return cmd, a.furnish(ctx, inside, host, run.Keys[0])
}

// arguments returns what follows the program's name: hutch's arguments, then the user's.
func (a Agent) arguments(run Run) (args []string) {
	own, flags := run.Args, a.Flags
	named := a.Headless != "" && len(own) > 0 && own[0] == a.Headless
	if named {
		own = own[1:]
	}
	if named || run.Headless {
		args, flags = strings.Fields(a.Headless), slices.Concat(flags, a.HeadlessFlags)
	}
	for _, flag := range flags {
		given := func(arg string) bool {
			name, _, _ := strings.Cut(arg, "=")
			return slices.Contains(flag, name)
		}
		if !slices.ContainsFunc(own, given) {
			args = append(args, flag[0])
		}
	}
	return append(args, own...)
}
