package sandbox

import (
	"fmt"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// Egress has the fields of hutch.Egress.
type Egress struct {
	Allow        []string
	Deny         []string
	Ask          bool
	Secrets      []egress.Secret
	AllowPrivate []string
	Hosts        map[string]string
	UpstreamCA   string
	Enforce      *bool
}

// EgressState returns the egress directory, and the sandbox as it is known there.
func (h *Handle) EgressState() (dir string, sandbox egress.Sandbox) {
	return h.manager.Dirs.Egress(), h.manager.egressSandbox()
}

// checkKeyCommands refuses to run a command that only a cluster's record names,
// because others can write that record.
func (m *Manager) checkKeyCommands(r *Record) error {
	if !m.Traits.NoHostPaths {
		return nil
	}
	for _, s := range r.Rules.Secrets {
		stated := func(own egress.Secret) bool { return slices.Equal(own.Command, s.Command) }
		if len(s.Command) > 0 && !slices.ContainsFunc(m.config.Egress.Secrets, stated) {
			return fmt.Errorf("the sandbox's record in the cluster takes the key of %q from a command that is not in the settings here; "+
				"state that secret in egress.secrets", s.Env)
		}
	}
	return nil
}
