package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// Want is what a caller asks of a sandbox.
type Want struct {
	Settings spec.Settings // normalized, and only what is stated
	Rules    *egress.Rules // nil if unstated
	Defaults Defaults
	Recreate bool
	Snapshot string
	// New refuses a sandbox that exists.
	New bool
	// Last is the sandbox as the caller last knew it. It serves if both the
	// container and the host's record have gone, and the network is never more
	// open than it was.
	Last *Record
}

// with returns the record with what want states laid over it.
func (r *Record) with(want Want) *Record {
	next := *r
	next.Settings = spec.Merge(r.Settings, want.Settings)
	next.ImageChosen = r.ImageChosen || want.Settings.Image != ""
	next.NamedVolumes = r.NamedVolumes && next.Settings.PersistDir == r.Settings.PersistDir
	if want.Rules != nil {
		next.Rules = *want.Rules
	}
	if want.Last != nil && spec.Tighter(want.Last.Settings.Network, next.Settings.Network) {
		next.Settings.Network, next.Rules = want.Last.Settings.Network, want.Last.Rules
	}
	return &next
}

// news is what the caller should hear about a container that it is to reuse.
func (r *Record) news(want Want) []string {
	switch {
	case want.Last != nil && want.Last.Instance != r.Instance:
		return []string{"another process has given the sandbox a new container, so its earlier processes are gone, and its sessions and files may differ"}
	case want.Last == nil && !r.ImageChosen && want.Defaults.Image != "" && want.Defaults.Image != r.Settings.Image:
		return []string{fmt.Sprintf("the default image is now %s, and this sandbox keeps %s; pass --recreate to move, or name an image to end this notice",
			want.Defaults.Image, r.Settings.Image)}
	}
	return nil
}

func (m *Manager) taken() error {
	return takenError(fmt.Sprintf("a sandbox named %q exists already, or its files do; choose another name, or delete it with hutch rm --purge", m.Identity.Name))
}

type takenError string

func (e takenError) Error() string { return string(e) }
func (e takenError) Unwrap() error { return fs.ErrExist }

// A ChangeError lists settings that differ from a container's, and that only a
// new one can have.
type ChangeError struct {
	Name     string
	Settings []string
}

// ErrChanged is what every ChangeError matches.
var ErrChanged = errors.New("the settings need a new container")

func (e *ChangeError) Unwrap() error { return ErrChanged }

func (e *ChangeError) Error() string {
	return fmt.Sprintf("the sandbox %q was made with other settings: %s; pass --recreate to replace its container (/root and /workspace are kept), or leave the setting out",
		e.Name, strings.Join(e.Settings, ", "))
}

// Latest returns r with the changes that other processes have made in place.
func (m *Manager) Latest(r *Record) *Record {
	if now, _ := m.loadRecord(); now != nil && now.Instance == r.Instance {
		return now
	}
	return r
}
