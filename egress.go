package hutch

// Egress is the policy of a NetworkProxy sandbox. What it does not allow is
// refused. The rules saved by "hutch egress allow" and "hutch egress setup"
// are added to it.
type Egress struct {
	// Allow lists hosts ("pypi.org", "*.example.com", "db.example.com:5432")
	// and presets ("@npm"). A host without a port means 80 and 443.
	Allow []string
	// Ask makes a request that no rule covers wait up to 30 seconds for a
	// person to allow or deny it.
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
	Env   string
	Hosts []string
	// Headers are where the stand-in is looked for, besides the query. The
	// default is Authorization.
	Headers []string
}
