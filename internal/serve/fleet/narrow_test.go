package fleet

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

func reaches(t *testing.T, entries []string, target policy.Target) bool {
	list, err := policy.Parse(entries...)
	if err != nil {
		t.Fatal(err)
	}
	return policy.New(list, nil).Connect(target).Verdict == policy.Allowed
}

// TestNarrowingNeverWidens tries every choice of an allowed host, a secret's host
// and a client's host.
func TestNarrowingNeverWidens(t *testing.T) {
	var entries []string
	for _, host := range []string{"*", "*.test", "*.a.test", "a.test", "b.a.test"} {
		entries = append(entries, host, host+":443", host+":8443")
	}
	var targets []policy.Target
	for _, host := range []string{"a.test", "b.a.test", "c.a.test", "z.test", "z.example"} {
		targets = append(targets, policy.Target{Host: host, Port: 80}, policy.Target{Host: host, Port: 443}, policy.Target{Host: host, Port: 8443})
	}
	for _, allow := range entries {
		for _, keyed := range entries {
			for _, asked := range entries {
				cfg := hutch.Config{Network: hutch.NetworkProxy, Egress: hutch.Egress{Allow: []string{allow}, Secrets: []hutch.Secret{{Env: "KEY", Hosts: []string{keyed}}}}}
				wider := slices.ContainsFunc(targets, func(to policy.Target) bool {
					return reaches(t, []string{asked}, to) && !reaches(t, []string{allow, keyed}, to)
				})
				got, _, err := narrow(cfg, []string{asked})
				if errors.Is(err, ErrRefused) != wider {
					t.Fatalf("%s within %s and %s: %v", asked, allow, keyed, err)
				} else if wider {
					continue
				}
				var withKey []string
				for _, secret := range got.Egress.Secrets {
					withKey = append(withKey, secret.Hosts...)
				}
				for _, to := range targets {
					want := reaches(t, []string{asked}, to)
					if reaches(t, slices.Concat(got.Egress.Allow, withKey), to) != want || reaches(t, withKey, to) != (want && reaches(t, []string{keyed}, to)) {
						t.Fatalf("%s within %s and %s is %+v, which is wrong for %s", asked, allow, keyed, got.Egress, to)
					}
				}
			}
		}
	}
}

func TestNarrowingEachNetwork(t *testing.T) {
	provider := hutch.Egress{Allow: []string{"@pypi"}, Secrets: []hutch.Secret{{Env: "OPENAI_API_KEY"}}}
	for _, c := range []struct {
		from, to hutch.Network
		only     []string
		egress   hutch.Egress
	}{
		{"", hutch.NetworkNone, []string{}, hutch.Egress{}},
		{hutch.NetworkProxy, hutch.NetworkNone, []string{}, hutch.Egress{}},
		{hutch.NetworkProxy, hutch.NetworkProxy, nil, provider},
		// An open sandbox has no secrets, and gains none.
		{hutch.NetworkOpen, hutch.NetworkProxy, []string{"api.openai.com"}, hutch.Egress{Allow: []string{"api.openai.com"}}},
		{hutch.NetworkProxy, hutch.NetworkProxy, []string{"pypi.org"}, hutch.Egress{Allow: []string{"pypi.org"}}},
		{hutch.NetworkProxy, hutch.NetworkProxy, []string{"api.openai.com"},
			hutch.Egress{Allow: []string{"api.openai.com"}, Secrets: []hutch.Secret{{Env: "OPENAI_API_KEY", Hosts: []string{"api.openai.com"}}}}},
	} {
		got, _, err := narrow(hutch.Config{Network: c.from, Egress: provider}, c.only)
		if err != nil || got.Network != c.to || !reflect.DeepEqual(got.Egress, c.egress) {
			t.Errorf("%q kept to %q is %s with %+v, %v", c.from, c.only, got.Network, got.Egress, err)
		}
	}
	if _, _, err := narrow(hutch.Config{Network: hutch.NetworkNone}, []string{"a.test"}); !errors.Is(err, ErrRefused) {
		t.Errorf("a sandbox with no network got a host: %v", err)
	}
}
