package egress

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// A stand-in that is left as it is draws a puzzling answer from the server, so the
// sandbox is told why it was left.

// maxBodyStart is how much of a body is searched for a stand-in.
const maxBodyStart = 8 << 10

func (x *exchange) explainUnswapped(k boundKey, why string) {
	x.notify(fmt.Sprintf("hutch sent %s the stand-in of %s and not the key, because %s.", x.target.Entry(), k.Names[0], why))
}

// explainMisplaced tells of the stand-ins that a secret's host was sent in the wrong
// place. It keeps quiet about a request that had its key or that succeeded, since an
// agent's prompt may well quote a stand-in.
func (x *exchange) explainMisplaced(v *view, out *http.Request, status int) {
	if status < http.StatusBadRequest {
		return
	}
	for _, k := range v.secrets {
		if k.token == "" || !k.hosts.Covers(x.target.Host) || slices.Contains(x.entry.Secrets, k.Names[0]) {
			continue
		}
		if out.URL.Scheme == "http" && k.isIn(out) {
			x.explainUnswapped(k, "keys go only over HTTPS")
		} else if place := x.placeOf(k); place != "" {
			x.explainUnswapped(k, fmt.Sprintf("it was in %s, and keys go only in the query, Basic credentials and these headers: %s",
				place, strings.Join(k.Headers, ", ")))
		}
	}
}

// placeOf names a part of the request that has the stand-in and is never swapped.
func (x *exchange) placeOf(k boundKey) string {
	if strings.Contains(x.r.URL.Path, k.token) {
		return "the path"
	}
	for name, values := range x.r.Header {
		if !slices.Contains(k.Headers, name) && strings.Contains(strings.Join(values, " "), k.token) {
			return "another header"
		}
	}
	if x.upload != nil && bytes.Contains(x.upload.start(), []byte(k.token)) {
		return "the body"
	}
	return ""
}
