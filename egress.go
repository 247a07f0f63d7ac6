package hutch

import (
	"context"
	"iter"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// Egress is the policy of a NetworkProxy sandbox. What it does not allow is
// refused. The rules saved by "hutch egress allow" and "hutch egress setup"
// are added to it, as are those of "hutch egress deny".
//
// It has no effect unless Config.Network is NetworkProxy: on its own it leaves
// the network open.
type Egress struct {
	// Allow lists hosts ("pypi.org", "*.example.com", "db.example.com:5432")
	// and presets ("@npm", or read-only "@npm:read"). A host without a port
	// means 80 and 443. Methods before a host and a path after it narrow the
	// rule, as in "GET HEAD api.github.com/repos/acme/**".
	Allow []string
	// Deny lists rules of the same form, which win over all others. Here a host
	// without a port means every port.
	Deny []string
	// Ask makes a request that no rule covers wait up to 30 seconds for a
	// person to allow or deny it. See [Sandbox.EgressRequests].
	Ask bool
	// Secrets are keys that the sandbox can use but never sees. Their hosts
	// are allowed too.
	Secrets []Secret
	// AllowPrivate lists addresses and ranges that an allowed host may resolve
	// to although they are not public.
	AllowPrivate []string
	// Hosts maps names to addresses, as /etc/hosts does.
	Hosts map[string]string
	// UpstreamCA is a PEM file of extra roots to trust, such as a company's.
	UpstreamCA string
	// Enforce is on by default. Off, a secret with no value, a damaged CA or
	// token file, or a variable that overrides the proxy's draws a notice in
	// place of an error. The allowlist holds either way.
	Enforce *bool
}

// A Secret is a key that stays on the host. In the sandbox its variable holds
// a stand-in, which becomes the key in HTTPS requests to Hosts.
type Secret struct {
	// Env is the host variable that holds the key. For a known provider, such
	// as OPENAI_API_KEY, the other fields may be empty.
	Env string
	// Hosts are rules like those of Egress.Allow. The key goes only into requests that match one.
	Hosts []string
	// Headers are where the stand-in is looked for, besides the query. The
	// default is Authorization.
	Headers []string
	// Command, if set, is a program and its arguments that print the key, such as
	// {"gh", "auth", "token"}. Env then only names the stand-in. It runs on the host,
	// with no shell or terminal, when a request first needs the key.
	Command []string
	// TTL is how long the key from Command is used. The default is five minutes.
	// A 401 from the server ends it sooner.
	TTL time.Duration
}

// An EgressRequest is a request that no rule covers, held under Egress.Ask.
type EgressRequest struct {
	// Rule is what to pass to [Sandbox.AllowEgress] or [Sandbox.DenyEgress]: a
	// host, or a method and a path if the host is allowed in part. The sandbox
	// chose it, but it is printable ASCII.
	Rule string
	Host string
	Port int
	// Deadline is when the request is refused for want of an answer. A later
	// answer serves the next try.
	Deadline time.Time
}

// EgressRequests yields the sandbox's unanswered requests, and then each new one,
// until ctx is done. An error is the last thing yielded. The answer should come
// from a person or a fixed policy, never from the model that works in the sandbox.
func (s *Sandbox) EgressRequests(ctx context.Context) iter.Seq2[EgressRequest, error] {
	return func(yield func(EgressRequest, error) bool) {
		dir, sandbox := s.handle().EgressState()
		for q, err := range egress.Follow(ctx, dir, &sandbox) {
			if !yield(EgressRequest{q.Rule, q.Host, q.Port, q.Deadline}, err) {
				return
			}
		}
	}
}

// AllowEgress saves rules like those of Egress.Allow, for as long as this sandbox
// exists. The waiting requests that they cover go on.
func (s *Sandbox) AllowEgress(rules ...string) error {
	dir, sandbox := s.handle().EgressState()
	_, err := egress.Allow(dir, &sandbox, rules...)
	return err
}

// DenyEgress saves rules like those of Egress.Deny, for as long as this sandbox
// exists. The requests that they cover are refused, and not asked about again.
func (s *Sandbox) DenyEgress(rules ...string) error {
	dir, sandbox := s.handle().EgressState()
	_, err := egress.Deny(dir, &sandbox, rules...)
	return err
}
