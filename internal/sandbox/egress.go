package sandbox

import "github.com/hutch-sandbox/hutch/internal/egress"

// Egress has the fields of hutch.Egress.
type Egress struct {
	Allow        []string
	Ask          bool
	Secrets      []egress.Secret
	AllowPrivate []string
	Hosts        map[string]string
	UpstreamCA   string
	Enforce      *bool
}
