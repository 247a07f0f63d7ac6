package egress

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// Saved are rules kept in the state directory and added to sandboxes' own.
// Running proxies follow a change at once, except that a new secret needs the
// next [Prepare] to find its value.
//
// The functions that take a *Sandbox mean that sandbox's saved rules, or with
// nil those for every sandbox.
type Saved struct {
	Allow   []string `json:"allow,omitempty"`
	Secrets []string `json:"secrets,omitempty"` // built-in providers' variables
	// Deny is in a file of its own. Damage to the rest can then be borne, as it only allows less.
	Deny []string `json:"-"`
}

type savedFile struct {
	Version int `json:"version"`
	Saved
}

func savedPath(dir string, sandbox *Sandbox) string {
	if sandbox == nil {
		return filepath.Join(dir, "rules.json")
	}
	return filepath.Join(dir, "rules", sandbox.ID+".json")
}

type deniedFile struct {
	Version int      `json:"version"`
	Deny    []string `json:"deny"`
}

func deniedPath(dir string, sandbox *Sandbox) string {
	if sandbox == nil {
		return filepath.Join(dir, "deny.json")
	}
	return filepath.Join(dir, "deny", sandbox.ID+".json")
}

// LoadSaved returns the saved rules.
func LoadSaved(dir string, sandbox *Sandbox) (Saved, error) {
	saved, err := loadAllowed(dir, sandbox)
	if err == nil {
		saved.Deny, err = loadDenied(dir, sandbox)
	}
	return saved, err
}

func loadDenied(dir string, sandbox *Sandbox) ([]string, error) {
	var f deniedFile
	path := deniedPath(dir, sandbox)
	err := readJSON(path, fileVersion, &f)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		f.Deny, err = canonical(f.Deny)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the saved deny rules in %s (%w); mend or delete the file", path, err)
	}
	return f.Deny, nil
}

// savedDenials returns the saved deny rules that apply to the sandbox, even one that is Alone.
func (d *grantData) savedDenials() ([]string, error) {
	all, errAll := loadDenied(d.Dir, nil)
	own, errOwn := loadDenied(d.Dir, &d.Sandbox)
	return append(all, own...), cmp.Or(errAll, errOwn)
}

// loadAllowed returns the saved rules other than Deny.
func loadAllowed(dir string, sandbox *Sandbox) (Saved, error) {
	if sandbox != nil && sandbox.check() != nil {
		return Saved{}, sandbox.check()
	}
	var f savedFile
	path := savedPath(dir, sandbox)
	err := readJSON(path, denyingVersion, &f)
	if errors.Is(err, fs.ErrNotExist) {
		return Saved{}, nil
	} else if err == nil {
		f.Allow, err = canonical(f.Allow)
	}
	if err != nil {
		return Saved{}, fmt.Errorf("cannot read the saved egress rules in %s (%w); mend or delete the file", path, err)
	}
	return f.Saved, nil
}

// saved returns the saved rules that apply to the sandbox, other than Deny. With an error, it
// returns those that could be read.
func (d *grantData) saved() (Saved, error) {
	if d.Alone {
		return Saved{}, nil
	}
	all, errAll := loadAllowed(d.Dir, nil)
	own, errOwn := loadAllowed(d.Dir, &d.Sandbox)
	all.Allow = append(all.Allow, own.Allow...)
	all.Secrets, _ = union(all.Secrets, own.Secrets)
	return all, cmp.Or(errAll, errOwn)
}

// Allow saves allowlist entries, and returns those that are new in their
// canonical spelling. If one is invalid, none is saved.
func Allow(dir string, sandbox *Sandbox, entries ...string) (added []string, err error) {
	if entries, err = canonical(entries); err != nil {
		return nil, err
	}
	err = editSaved(dir, sandbox, func(s *Saved) { s.Allow, added = union(s.Allow, entries) })
	if err != nil {
		return nil, err
	}
	return added, dropAnswered(dir, sandbox, entries, nil)
}

// Deny is like [Allow] for deny rules.
func Deny(dir string, sandbox *Sandbox, entries ...string) (added []string, err error) {
	if entries, err = canonical(entries); err != nil {
		return nil, err
	}
	err = editSaved(dir, sandbox, func(s *Saved) { s.Deny, added = union(s.Deny, entries) })
	if err != nil {
		return nil, err
	}
	return added, dropAnswered(dir, sandbox, nil, entries)
}

// Undeny is like [Disallow] for deny rules.
func Undeny(dir string, sandbox *Sandbox, entries ...string) (removed []string, err error) {
	if entries, err = canonical(entries); err != nil {
		return nil, err
	}
	err = editSaved(dir, sandbox, func(s *Saved) { s.Deny, removed = without(s.Deny, entries) })
	return removed, err
}

// Disallow removes saved allowlist entries, and returns those that were there.
func Disallow(dir string, sandbox *Sandbox, entries ...string) (removed []string, err error) {
	if entries, err = canonical(entries); err != nil {
		return nil, err
	}
	err = editSaved(dir, sandbox, func(s *Saved) { s.Allow, removed = without(s.Allow, entries) })
	return removed, err
}

// SaveSecrets saves built-in providers' variables, such as [Discover] finds,
// and returns those that are new.
func SaveSecrets(dir string, sandbox *Sandbox, names ...string) (added []string, err error) {
	if names, err = providerVariables(names); err != nil {
		return nil, err
	}
	err = editSaved(dir, sandbox, func(s *Saved) { s.Secrets, added = union(s.Secrets, names) })
	return added, err
}

// DropSecrets removes saved secrets, and returns those that were there.
func DropSecrets(dir string, sandbox *Sandbox, names ...string) (removed []string, err error) {
	if names, err = providerVariables(names); err != nil {
		return nil, err
	}
	err = editSaved(dir, sandbox, func(s *Saved) { s.Secrets, removed = without(s.Secrets, names) })
	return removed, err
}

func editSaved(dir string, sandbox *Sandbox, edit func(*Saved)) error {
	return locked(dir, func() error {
		saved, err := LoadSaved(dir, sandbox)
		if err != nil {
			return err
		}
		edit(&saved)
		// In this order, deny rules are never on disk without the version that tells of them.
		if len(saved.Deny) == 0 {
			if err := os.RemoveAll(deniedPath(dir, sandbox)); err != nil {
				return err
			}
			return writeJSON(savedPath(dir, sandbox), savedFile{fileVersion, saved})
		}
		if err := writeJSON(savedPath(dir, sandbox), savedFile{denyingVersion, saved}); err != nil {
			return err
		}
		return writeJSON(deniedPath(dir, sandbox), deniedFile{fileVersion, saved.Deny})
	})
}

func canonical(entries []string) (out []string, err error) {
	for _, entry := range entries {
		if entry, err = policy.Canonical(entry); err != nil {
			return nil, err
		}
		out = append(out, entry)
	}
	return out, nil
}

func providerVariables(names []string) (out []string, err error) {
	for _, name := range names {
		p, ok := findProvider(Providers(), name)
		if !ok {
			return nil, errors.New("only a built-in provider's variable can be saved; list any other under egress.secrets, with its hosts")
		}
		out = append(out, p.Env)
	}
	return out, nil
}

func union(list, more []string) (all, added []string) {
	for _, s := range more {
		if !slices.Contains(list, s) {
			list, added = append(list, s), append(added, s)
		}
	}
	return list, added
}

func without(list, drop []string) (kept, removed []string) {
	for _, s := range list {
		if slices.Contains(drop, s) {
			removed = append(removed, s)
		} else {
			kept = append(kept, s)
		}
	}
	return kept, removed
}
