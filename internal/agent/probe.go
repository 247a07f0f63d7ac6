package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch"
)

// A Platform is a CPU, as Go names it, and a C library. Libc is empty if the image has none.
type Platform struct{ CPU, Libc string }

const (
	glibc = "glibc"
	musl  = "musl"
)

// An interior is an open sandbox, and what an agent will find there.
type interior struct {
	box      *hutch.Sandbox
	info     hutch.Info
	platform Platform
	node     int    // the major version of the image's Node, or 0
	dir, top string // where the agent starts, and the top of that work tree
	vars     map[string]string
}

// probeScript prints five facts, and then the variables that its arguments name, each with
// a NUL after it. Debian can have musl installed and Alpine a stand-in for glibc, so the
// loaders alone do not say which library the image is built on.
const probeScript = `
libc=
for file in /lib/ld-musl-*; do [ -e "$file" ] && libc=musl; done
for file in /lib*/ld-linux-*; do [ -e "$file" ] && [ ! -e /etc/alpine-release ] && libc=glibc; done
printf '%s\0' "$(uname -m)" "$libc" "$(node --version 2>/dev/null </dev/null)" "$PWD" "$(git rev-parse --show-toplevel 2>/dev/null)"
for name; do eval "printf '%s\0' \"\${$name-}\""; done
`

// Session is the name of the shell session that the agent starts from.
func (a Agent) Session() string { return SessionPrefix + a.Name }

// SessionPrefix starts the name of every agent's session.
const SessionPrefix = "agent-"

func (a Agent) probe(ctx context.Context, box *hutch.Sandbox, keys []Key) (*interior, error) {
	info, err := box.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	names := append(slices.Collect(maps.Keys(a.Moved)), "HOME")
	for _, k := range keys {
		names = append(names, k.Env)
	}
	// On stdin, the script stays out of the user's history.
	probe := hutch.Command{Argv: append([]string{"sh", "-s"}, names...), Stdin: strings.NewReader(probeScript), Dir: info.Workdir}
	res, err := box.Session(a.Session()).Exec(ctx, probe)
	if err != nil {
		return nil, err
	}
	in, ok := readProbe(res.Stdout, names)
	if !ok {
		return nil, fmt.Errorf("an agent needs a working sh, and the sandbox's gave status %d (%.200q); choose another image",
			res.ExitCode, strings.TrimSpace(res.Stderr))
	} else if !path.IsAbs(in.vars["HOME"]) {
		return nil, fmt.Errorf("the sandbox's user %s has no home for the agent's settings; set HOME in env", info.User)
	}
	in.box, in.info = box, info
	return in, nil
}

// readProbe reads what probeScript has printed for the names of some variables.
func readProbe(output string, names []string) (in *interior, ok bool) {
	const factCount = 5
	facts := strings.Split(output, "\x00")
	if len(facts) != factCount+len(names)+1 {
		return nil, false
	}
	cpu := cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[facts[0]], facts[0])
	in = &interior{platform: Platform{cpu, facts[1]}, dir: facts[3], top: cmp.Or(facts[4], facts[3]), vars: map[string]string{}}
	major, _, _ := strings.Cut(strings.TrimPrefix(facts[2], "v"), ".")
	in.node, _ = strconv.Atoi(major)
	for i, name := range names {
		in.vars[name] = facts[factCount+i]
	}
	return in, true
}
