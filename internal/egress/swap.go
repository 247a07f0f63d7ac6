package egress

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
	"github.com/hutch-sandbox/hutch/internal/egress/scrub"
)

// swap puts the real keys in place of their stand-ins in a request that will go over
// TLS. It returns the Basic credentials that it made, for the response to be scrubbed of.
func (x *exchange) swap(v *view, out *http.Request) (made []scrub.Pair, err error) {
	for _, k := range v.secrets {
		if k.token == "" || !k.hosts.Covers(x.target.Host) || !k.isIn(out) {
			continue
		}
		forbidden := func(req policy.Request) bool { return k.hosts.Request(req).Verdict != policy.Allowed }
		if slices.ContainsFunc(meanings(x.target, x.r), forbidden) {
			x.explainUnswapped(k, "this request is outside the secret's own rules")
			continue
		}
		value, err := x.keyOf(x.ctx, v, k.key)
		if err != nil {
			return nil, failure(x.target, fmt.Sprintf("%s, which gives the key of %s, %v", filepath.Base(k.Command.Path), k.Names[0], err),
				"The user should run that secret's command on the host, to see why.")
		}
		if k.Command != nil {
			x.onUnauthorized = append(x.onUnauthorized, func() { x.cacheFor(k.Names[0]).reject(value) })
		}
		if !slices.Contains(x.entry.Secrets, k.Names[0]) {
			x.entry.Secrets = append(x.entry.Secrets, k.Names[0])
		}
		dropPathOverrides(out.Header)
		made = k.put(out, value, made)
	}
	return made, nil
}

// isIn reports whether a request has the stand-in in a place where it is swapped.
func (k boundKey) isIn(r *http.Request) bool {
	has := func(text string) bool { return strings.Contains(text, k.token) }
	hasBasic := func(value string) bool {
		_, plain := basic(value)
		return has(plain)
	}
	return has(r.URL.RawQuery) || slices.ContainsFunc(r.Header["Authorization"], hasBasic) ||
		slices.ContainsFunc(k.Headers, func(name string) bool {
			return slices.ContainsFunc(r.Header[name], has) || slices.ContainsFunc(r.Header[name], hasBasic)
		})
}

// put swaps one key in, and returns made with any Basic credentials that now hold it.
func (k boundKey) put(out *http.Request, key string, made []scrub.Pair) []scrub.Pair {
	out.URL.RawQuery = replaceStandIn(out.URL.RawQuery, k.token, scrub.Escape(key))
	for name, values := range out.Header {
		named := slices.Contains(k.Headers, name)
		if !named && name != "Authorization" {
			continue
		}
		for i, value := range values {
			if encoded, plain := basic(value); strings.Contains(plain, k.token) {
				real := base64.StdEncoding.EncodeToString([]byte(replaceStandIn(plain, k.token, key)))
				values[i] = strings.TrimSuffix(value, encoded) + real
				// A client sends one set of Basic credentials, and each more would slow the scrubber.
				if made == nil {
					made = []scrub.Pair{{Old: real, New: encoded}}
				} else if made[0].Old == encoded {
					made[0].Old = real // it holds two keys
				}
			} else if named {
				values[i] = replaceStandIn(value, k.token, key)
			}
		}
	}
	return made
}

// basic returns the credentials of a Basic header value, as written and decoded.
func basic(value string) (encoded, plain string) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", ""
	}
	encoded = strings.TrimLeft(encoded, " ")
	b, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil {
		return "", ""
	}
	return encoded, string(b)
}
