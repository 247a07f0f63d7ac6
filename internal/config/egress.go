package config

import (
	"go.yaml.in/yaml/v4"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
)

// egressKeys is the table of the egress section, bound to the fields of e.
func egressKeys(e *hutch.Egress) []key {
	return []key{
		{name: "allow", read: list(&e.Allow, policy.Split, anyItem)},
		{name: "deny", read: list(&e.Deny, policy.Split, anyItem)},
		{name: "ask", read: one(&e.Ask, ParseBool)},
		{name: "secrets", read: secrets(&e.Secrets)},
		{name: "allow_private", read: list(&e.AllowPrivate, words, anyItem)},
		{name: "hosts", read: dictionary(&e.Hosts, func(string) error { return nil }, nil)},
		{name: "upstream_ca", read: hostPath(&e.UpstreamCA)},
		{name: "enforce", read: one(&e.Enforce, statedBool)},
	}
}

// secrets reads a list whose items are maps, or just the names of variables.
func secrets(field *[]hutch.Secret) reader {
	return func(v value) error {
		items, err := v.items(words)
		if err != nil {
			return err
		}
		*field = []hutch.Secret{}
		for _, item := range items {
			var s hutch.Secret
			if item.node.Kind == yaml.ScalarNode {
				s.Env, err = item.text()
			} else {
				err = readKeys(item, []key{
					{name: "env", read: one(&s.Env, asIs)},
					{name: "hosts", read: list(&s.Hosts, policy.Split, anyItem)},
					{name: "headers", read: list(&s.Headers, words, anyItem)},
					{name: "command", read: arguments(&s.Command)},
					{name: "ttl", read: one(&s.TTL, ParseDuration)},
				})
			}
			if err != nil {
				return err
			}
			if !hostenv.ValidName(s.Env) {
				return item.errorf("env must name the variable that holds the key, as in {env: OPENAI_API_KEY}")
			}
			*field = append(*field, s)
		}
		return nil
	}
}

// arguments reads a program and its arguments. Unlike other lists, it keeps an empty
// item, and text is never split.
func arguments(field *[]string) reader {
	return func(v value) error {
		items, err := v.items(nil)
		if err != nil {
			return err
		}
		for _, item := range items {
			text, err := item.raw()
			if err != nil {
				return err
			}
			*field = append(*field, text)
		}
		return nil
	}
}
