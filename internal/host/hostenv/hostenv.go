// Package hostenv reads the host's variables, from the process and from a .env
// file, and decides which of them a command receives.
package hostenv

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// Env is the process's environment as it is at each call, over a .env file as
// it was when loaded. The zero value has no file.
type Env struct {
	file map[string]string
}

// Load reads envFile. A missing file, or "", counts as an empty one.
func Load(envFile string) (*Env, error) {
	text, err := home.ReadText(envFile)
	if errors.Is(err, fs.ErrNotExist) {
		return &Env{}, nil
	}
	if err != nil {
		return nil, err
	}
	vars, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", envFile, err)
	}
	return &Env{file: vars}, nil
}

// Get returns the process's value if it is not empty, and else the file's.
func (e *Env) Get(name string) string {
	return cmp.Or(os.Getenv(name), e.file[name])
}

// Forward returns the variables to send with a command, and the sorted names
// to unset because they were asked for by name and have no value.
//
// An explicit name always passes. A pattern never passes a [Secret]. One with
// a wildcard also holds back what looks like a secret, and variables such as
// PATH whose host value would be wrong in a container.
func (e *Env) Forward(explicit, patterns []string) (set map[string]string, unset []string) {
	names := slices.Clone(explicit)
	var wildcards []string
	for _, p := range patterns {
		if !ValidName(p) {
			wildcards = append(wildcards, p)
		} else if !Secret(p) {
			names = append(names, p)
		}
	}
	set = map[string]string{}
	for _, name := range names {
		if value := e.Get(name); value != "" {
			set[name] = value
		} else {
			unset = append(unset, name)
		}
	}
	if len(wildcards) > 0 {
		for _, name := range e.names() {
			if !matchAny(wildcards, name) || !ValidName(name) || Secret(name) || looksSecret(name) || hostOnly(name) {
				continue
			}
			if value := e.Get(name); value != "" {
				set[name] = value
			}
		}
	}
	slices.Sort(unset)
	return set, slices.Compact(unset)
}

func (e *Env) names() []string {
	names := slices.Collect(maps.Keys(e.file))
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	return names
}

func matchAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool {
		ok, _ := path.Match(p, name)
		return ok
	})
}

func hostOnly(name string) bool {
	switch name {
	case "PATH", "HOME", "PWD", "OLDPWD", "SHELL", "SHLVL", "USER", "LOGNAME", "HOSTNAME", "TMPDIR", "_":
		return true
	}
	return false
}

// Check reports the first malformed name or pattern. Patterns are names with
// the wildcards "*" and "?".
func Check(explicit, patterns []string) error {
	for _, name := range explicit {
		if strings.ContainsAny(name, "*?") && !strings.Contains(name, "=") {
			return fmt.Errorf("forward_env: %q is a pattern; list it in passthrough_env", name)
		}
		if err := CheckName(name); err != nil {
			return fmt.Errorf("forward_env: %w", err)
		}
	}
	for _, p := range patterns {
		if !ValidName(strings.ReplaceAll(strings.ReplaceAll(p, "*", "_"), "?", "_")) {
			return fmt.Errorf("passthrough_env: %w, and * or ? as wildcards", CheckName(p))
		}
	}
	return nil
}

// CheckName explains why name is not a [ValidName]. If it was written with a
// value by mistake, the error leaves the value out.
func CheckName(name string) error {
	if ValidName(name) {
		return nil
	}
	if i := strings.IndexAny(name, "=:"); i >= 0 {
		name = name[:i+1] + "..."
	}
	return fmt.Errorf("%.80q is not a variable name; use letters, digits and _, with no digit first", name)
}

// ValidName reports whether a shell accepts name for a variable.
func ValidName(name string) bool {
	for i, c := range []byte(name) {
		if !(c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || i > 0 && '0' <= c && c <= '9') {
			return false
		}
	}
	return name != ""
}
