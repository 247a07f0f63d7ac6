package sandbox

import (
	"fmt"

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

// reuseNotices is what the caller should hear about a container that it is to reuse.
func (r *Record) reuseNotices(want Want) []string {
	switch {
	case want.Last != nil && want.Last.Instance != r.Instance:
		return []string{"another process has given the sandbox a new container, so its earlier processes are gone, and its sessions and files may differ"}
	case want.Last == nil && !r.ImageChosen && want.Defaults.Image != "" && want.Defaults.Image != r.Settings.Image:
		return []string{fmt.Sprintf("the default image is now %s, and this sandbox keeps %s; pass --recreate to move, or name an image to end this notice",
			want.Defaults.Image, r.Settings.Image)}
	}
	return nil
}
