package egress

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// A Grant is everything needed to serve one sandbox, real keys included. It
// does not change once made. Its JSON form holds the keys; fmt and slog show
// only the sandbox's name.
type Grant struct {
	// The keys are behind a function, where fmt's reflection cannot reach them
	// even when the Grant is another struct's unexported field.
	data func() *grantData
}

type grantData struct {
	Version      int
	Dir          string
	Sandbox      Sandbox
	Lenient      bool
	Alone        bool
	Shared       sharedSeed
	Allow        []string // without the saved entries, which the proxy reads
	Deny         []string
	Ask          bool
	AllowPrivate []string
	Hosts        map[string]string
	Keys         []key
	Seed         []byte // nil if the token file or the CA is unusable
	CA           []byte // PEM, the certificate only
	UpstreamCA   []byte
	Upstream     upstream
	CommandEnv   []string // the caller's variables, if a key is from a command
}

// A key is a secret with its value.
type key struct {
	Names   []string // the variable, then its aliases
	Hosts   []string
	Headers []string
	// Values has the key first. Any others were found under an alias; they are
	// never sent, but are kept out of the sandbox too. With a Command, none is sent.
	Values  []string
	Command *keyCommand
	Prefix  string // of the stand-in
	Saved   bool
}

const (
	grantVersion = 2
	maxKey       = 16 << 10
)

// Prepare checks the rules, adds the saved ones, makes the CA and the
// sandbox's tokens on first use, and looks up the keys and the caller's
// upstream proxy with getenv. After the first use it only reads small files.
//
// A lost or damaged state file, or a listed secret with no value, is an error.
// If the rules are Lenient it is a notice, and the keys concerned are not used.
func Prepare(dir string, sandbox Sandbox, rules Rules, getenv func(string) string) (g *Grant, notices []string, err error) {
	if err := cmp.Or(sandbox.check(), rules.Check()); err != nil {
		return nil, nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, nil, err
	}
	d := &grantData{
		Version: grantVersion, Dir: dir, Sandbox: sandbox, Lenient: rules.Lenient, Alone: rules.Alone,
		Allow: slices.Clone(rules.Allow), AllowPrivate: slices.Clone(rules.AllowPrivate), Hosts: maps.Clone(rules.Hosts),
		Deny: slices.Clone(rules.Deny), Ask: rules.Ask,
	}
	if d.UpstreamCA, err = readUpstreamCA(rules.UpstreamCA); err != nil {
		return nil, nil, err
	}
	if d.Upstream, err = findUpstream(getenv); err != nil {
		return nil, nil, err
	}
	if d.Shared, err = findSharedSeed(getenv); err != nil {
		return nil, nil, err
	}
	if _, err := d.savedDenials(); err != nil {
		return nil, nil, err // Going on without them would allow more.
	}
	saved, savedErr := d.saved()
	prefixed, faults := d.ensureIdentity()
	faults = append(faults, savedErr)

	providers := Providers()
	for _, s := range rules.Secrets {
		k, err := s.lookUp(providers, getenv)
		faults = append(faults, err)
		if err == nil {
			d.Keys = append(d.Keys, k)
		}
	}
	for _, name := range saved.Secrets {
		listed := func(s Secret) bool {
			p, _ := findProvider(providers, s.Env)
			return p.Env == name
		}
		if slices.ContainsFunc(rules.Secrets, listed) {
			continue
		}
		if k, err := (Secret{Env: name}).lookUp(providers, getenv); err == nil {
			k.Saved = true
			d.Keys = append(d.Keys, k)
		} else {
			notices = append(notices, fmt.Sprintf("the saved secret %s has no usable value here, so the sandbox goes without it; set it, or run `hutch egress setup` again", name))
		}
	}
	for i, k := range d.Keys {
		if prefixed {
			d.Keys[i].Prefix = k.prefix()
		}
		if k.Command != nil {
			d.CommandEnv = os.Environ()
		}
	}
	more, err := d.enforce(faults)
	if err != nil {
		return nil, nil, err
	}
	return &Grant{func() *grantData { return d }}, slices.Concat(more, notices, voidedRules(slices.Concat(d.Allow, saved.Allow), d.Keys)), nil
}

// voidedRules has a notice for each secret that opens the whole of a host which the
// allowlist opens only in part, since its user may believe that host to be read-only.
func voidedRules(allow []string, keys []key) (notices []string) {
	if len(keys) == 0 {
		return nil
	}
	rules, _ := policy.Parse(allow...)
	if !slices.ContainsFunc(rules, policy.Rule.Narrow) {
		return nil
	}
	listed := policy.New(rules, nil)
	for _, k := range keys {
		hosts, _ := policy.Parse(k.Hosts...)
		for _, host := range hosts {
			if d := listed.Connect(policy.Target{Host: host.Host, Port: cmp.Or(host.Port, 443)}); d.Verdict == policy.Inspect && !host.Narrow() {
				notices = append(notices, fmt.Sprintf("the secret %s allows every request to %s, which is more than the rule %s does; "+
					"to keep to that rule, give it as the secret's hosts in egress.secrets", k.Names[0], host, cmp.Or(d.Rule.Preset, d.Rule.String())))
				break
			}
		}
	}
	return notices
}

// ensureIdentity sets CA and Seed, or returns what stands in the way. It also says
// whether the sandbox's stand-ins take their keys' prefixes.
func (d *grantData) ensureIdentity() (prefixed bool, faults []error) {
	if d.Shared != "" {
		ca, err := d.Shared.authority()
		if err == nil {
			d.CA, d.Seed = ca.pem, d.Shared.tokenSeed(d.Sandbox)
		}
		os.MkdirAll(d.Dir, 0o700) // for the audit log
		return true, []error{err}
	}
	// The CA comes first: tokens without one mean that it was lost.
	ca, caErr := ensureCA(d.Dir)
	tokens, seedErr := ensureTokens(d.Dir, d.Sandbox)
	if caErr == nil {
		d.CA, d.Seed = ca.pem, tokens.Seed
	}
	return tokens.Prefixed, []error{caErr, seedErr}
}

// enforce returns the first fault, or when lenient all of them as notices.
func (d *grantData) enforce(faults []error) (notices []string, err error) {
	for _, fault := range faults {
		if fault == nil {
			continue
		} else if !d.Lenient {
			return nil, fault
		}
		notices = append(notices, fault.Error()+" (going on, because egress.enforce is off)")
	}
	return notices, nil
}

func (s Secret) lookUp(providers []Provider, getenv func(string) string) (key, error) {
	k, err := s.complete(providers)
	if err != nil {
		return key{}, err
	}
	for _, name := range append([]string{s.Env}, k.Names...) {
		value := strings.TrimSpace(getenv(name))
		if value == "" || slices.Contains(k.Values, value) {
			continue
		}
		if !fitsHeader(value) {
			return key{}, fmt.Errorf("the value of %s cannot be sent in a header; it must be one line of text, of at most %d KiB", name, maxKey>>10)
		}
		k.Values = append(k.Values, value)
	}
	if len(s.Command) > 0 {
		k.Command, err = s.findCommand()
		return k, err
	}
	if k.Values == nil {
		return key{}, fmt.Errorf("the secret %s has no value; set it in the environment or in hutch's .env file, or remove it from egress.secrets", s.Env)
	}
	return k, nil
}

func fitsHeader(value string) bool {
	return len(value) <= maxKey && utf8.ValidString(value) && !strings.ContainsFunc(value, unicode.IsControl)
}

func (g *Grant) get() *grantData {
	if g == nil || g.data == nil {
		return &grantData{}
	}
	return g.data()
}

// Equal reports whether two grants are the same in every respect.
func (g *Grant) Equal(other *Grant) bool { return reflect.DeepEqual(g.get(), other.get()) }

// Tokens returns the stand-in for each secret's variable and its aliases.
func (g *Grant) Tokens() map[string]string {
	d, tokens := g.get(), map[string]string{}
	if d.Seed == nil {
		return tokens
	}
	for _, k := range d.Keys {
		token := k.Prefix + standIn(d.Seed, k.Names[0])
		for _, name := range k.Names {
			tokens[name] = token
		}
	}
	return tokens
}

// Secrets returns the secrets in force, with their hosts and headers.
func (g *Grant) Secrets() []Secret {
	var secrets []Secret
	if d := g.get(); d.Seed != nil {
		for _, k := range d.Keys {
			secrets = append(secrets, Secret{Env: k.Names[0], Hosts: slices.Clone(k.Hosts), Headers: slices.Clone(k.Headers)})
		}
	}
	return secrets
}

// Trust returns, as PEM, what the sandbox must trust besides [PublicRoots]:
// hutch's CA and the upstream CA.
func (g *Grant) Trust() []byte { return slices.Concat(g.get().CA, g.get().UpstreamCA) }

// Format prints no key, whatever the verb.
func (g Grant) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "egress grant for %q", g.get().Sandbox.Name)
}

// LogValue logs no key.
func (g Grant) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(g)) }

// MarshalJSON includes the real keys.
func (g Grant) MarshalJSON() ([]byte, error) { return json.Marshal(g.get()) }

// UnmarshalJSON reads what MarshalJSON wrote.
func (g *Grant) UnmarshalJSON(b []byte) error {
	d := new(grantData)
	if err := json.Unmarshal(b, d); err != nil {
		return err
	}
	g.data = func() *grantData { return d }
	return nil
}
