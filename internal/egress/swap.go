package egress

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
	"github.com/hutch-sandbox/hutch/internal/egress/scrub"
)

// swap puts the real keys in place of their stand-ins in a request that will go
// to t over TLS. It returns the variables used, and the Basic credentials that
// it made, for the response to be scrubbed of.
func (v *view) swap(out *http.Request, t policy.Target) (used []string, made []scrub.Pair) {
	for _, k := range v.secrets {
		if _, ok := k.hosts.Match(t); !ok || k.token == "" {
			continue
		}
		found := false
		replace := func(text, value string) string {
			found = found || strings.Contains(text, k.token)
			return strings.ReplaceAll(text, k.token, value)
		}
		out.URL.RawQuery = replace(out.URL.RawQuery, scrub.Escape(k.Values[0]))
		for name, values := range out.Header {
			named := slices.Contains(k.Headers, name)
			if !named && name != "Authorization" {
				continue
			}
			for i, value := range values {
				if encoded, plain := basic(value); strings.Contains(plain, k.token) {
					real := base64.StdEncoding.EncodeToString([]byte(replace(plain, k.Values[0])))
					values[i] = strings.TrimSuffix(value, encoded) + real
					// A client sends one set of Basic credentials, and each more would slow the scrubber.
					if made == nil {
						made = []scrub.Pair{{Old: real, New: encoded}}
					} else if made[0].Old == encoded {
						made[0].Old = real // it holds two keys
					}
				} else if named {
					values[i] = replace(value, k.Values[0])
				}
			}
		}
		if found && !slices.Contains(used, k.Names[0]) {
			used = append(used, k.Names[0])
		}
	}
	return used, made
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
