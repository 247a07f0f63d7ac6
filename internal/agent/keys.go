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

// rule returns the place of the key's own rule among some, or -1.
func (k Key) rule(secrets []hutch.Secret) int {
	return slices.IndexFunc(secrets, func(s hutch.Secret) bool { return slices.Contains(k.variables(), s.Env) })
}

// isSet reports whether the key is in a variable, or the user's secrets have a command for it.
func (k Key) isSet(getenv func(string) string, users []hutch.Secret) bool {
	if i := k.rule(users); i >= 0 && len(users[i].Command) > 0 {
		return true
	}
	return slices.ContainsFunc(k.variables(), func(name string) bool { return strings.TrimSpace(getenv(name)) != "" })
}

// FindKeys returns the keys that the agent is to use, given the user's own secrets. One that
// hutch fetches must have a key.
func (a Agent) FindKeys(getenv func(string) string, users []hutch.Secret) (found []Key, err error) {
	var names []string
	for _, k := range a.Keys {
		names = append(names, k.Env)
		if k.isSet(getenv, users) && (a.EveryKey || found == nil) {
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

// hosts returns where the key may go. None means a built-in provider's own hosts.
func (k Key) hosts() ([]string, error) {
	if k.url == "" {
		return strings.Fields(k.Host), nil
	}
	u, err := url.Parse(k.url)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || strings.Contains(u.Host, "*") || u.User != nil || u.RawQuery != "" {
		// The value is not quoted, because it may hold a password.
		return nil, fmt.Errorf("%s must be an https address with no password or query, since hutch sends %s there; correct it, or unset it",
			k.URLEnv, k.Env)
	}
	return []string{u.Host}, nil
}

// Egress returns the user's rules, with the agent's keys and hosts and some registries added.
// Where the user has named a key's hosts, theirs hold.
func (a Agent) Egress(rules hutch.Egress, keys []Key, registries []string) (_ hutch.Egress, err error) {
	rules.Allow, rules.Secrets = slices.Clone(rules.Allow), slices.Clone(rules.Secrets)
	for _, entry := range slices.Concat(a.Hosts, registries) {
		if !slices.Contains(rules.Allow, entry) {
			rules.Allow = append(rules.Allow, entry)
		}
	}
	for _, k := range keys {
		if k.rule(rules.Secrets) < 0 {
			rules.Secrets = append(rules.Secrets, hutch.Secret{Env: k.Env})
		}
		if s := &rules.Secrets[k.rule(rules.Secrets)]; len(s.Hosts) == 0 {
			if s.Hosts, err = k.hosts(); err != nil {
				return rules, err
			}
		}
	}
	return rules, nil
}

// Earlier returns, as one agent, the keys and hosts that a sandbox has for agents that ran
// in it before. Those may still run, and new rules replace the old. unset names the keys
// that have no value here, and so cannot be kept.
func Earlier(sandbox *hutch.Details, getenv func(string) string, users []hutch.Secret) (earlier Agent, unset []string) {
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
			} else if k.isSet(getenv, users) {
				earlier.Keys = append(earlier.Keys, k)
			} else if !slices.Contains(unset, k.Env) {
				unset = append(unset, k.Env)
			}
		}
	}
	return earlier, unset
}
