package agent

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

// A Key is a variable that holds a key to a model.
type Key struct {
	Env string
	// Host is where the key goes, if it is not a built-in provider's.
	Host string
	// URLEnv names the variable with which a user sends the agent to a gateway. The key is
	// then the gateway's, and goes nowhere else.
	URLEnv string

	url string // the value of URLEnv
}

// variables returns the key's variable, and any others that egress takes for it.
func (k Key) variables() []string {
	for _, p := range egress.Providers() {
		if p.Env == k.Env && k.Host == "" {
			return p.Variables()
		}
	}
	return []string{k.Env}
}

func (k Key) isSet(getenv func(string) string) bool {
	return slices.ContainsFunc(k.variables(), func(name string) bool { return strings.TrimSpace(getenv(name)) != "" })
}

// FindKeys returns the keys that the agent is to use. One that hutch fetches must have a key.
func (a Agent) FindKeys(getenv func(string) string) (found []Key, err error) {
	var names []string
	for _, k := range a.Keys {
		names = append(names, k.Env)
		if k.isSet(getenv) && (a.EveryKey || found == nil) {
			k.url = strings.TrimSpace(getenv(k.URLEnv))
			found = append(found, k)
		}
	}
	if found != nil || a.Package == "" {
		return found, nil
	}
	choice := names[len(names)-1]
	if len(names) > 1 {
		choice = strings.Join(names[:len(names)-1], ", ") + " or " + choice
	}
	return nil, fmt.Errorf("%s needs a key; set %s in your environment or in hutch's .env file", a.Name, choice)
}

// secret returns the rule that lets the sandbox use the key.
func (k Key) secret() (hutch.Secret, error) {
	s := hutch.Secret{Env: k.Env, Hosts: strings.Fields(k.Host)}
	if k.url == "" {
		return s, nil
	}
	u, err := url.Parse(k.url)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" {
		// The value is not quoted, because it may hold a password.
		return s, fmt.Errorf("%s must be an https address with no password or query, since hutch sends %s there; correct it, or unset it",
			k.URLEnv, k.Env)
	}
	s.Hosts = []string{u.Host}
	return s, nil
}

// Egress returns the user's rules, with the agent's keys and hosts and some registries added.
// Where the user has a rule for a key, theirs holds.
func (a Agent) Egress(rules hutch.Egress, keys []Key, registries []string) (hutch.Egress, error) {
	rules.Allow, rules.Secrets = slices.Clone(rules.Allow), slices.Clone(rules.Secrets)
	for _, entry := range slices.Concat(a.Hosts, registries) {
		if !slices.Contains(rules.Allow, entry) {
			rules.Allow = append(rules.Allow, entry)
		}
	}
	for _, k := range keys {
		if slices.ContainsFunc(rules.Secrets, func(s hutch.Secret) bool { return slices.Contains(k.variables(), s.Env) }) {
			continue
		}
		s, err := k.secret()
		if err != nil {
			return rules, err
		}
		rules.Secrets = append(rules.Secrets, s)
	}
	return rules, nil
}

// Earlier returns, as one agent, the keys and hosts that a sandbox has for agents that ran
// in it before. Those may still run, and new rules replace the old. unset names the keys
// that have no value here, and so cannot be kept.
func Earlier(sandbox *hutch.Details, getenv func(string) string) (earlier Agent, unset []string) {
	earlier.EveryKey = true
	for _, a := range All() {
		for _, host := range a.Hosts {
			if slices.Contains(sandbox.Allow, host) {
				earlier.Hosts = append(earlier.Hosts, host)
			}
		}
		for _, k := range a.Keys {
			if !slices.Contains(sandbox.Secrets, k.Env) {
				continue
			} else if k.isSet(getenv) {
				earlier.Keys = append(earlier.Keys, k)
			} else if !slices.Contains(unset, k.Env) {
				unset = append(unset, k.Env)
			}
		}
	}
	return earlier, unset
}
