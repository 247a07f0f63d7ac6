package egress

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// checkConnection returns the decision on a connection, and a refusal unless it may go on.
func (v *view) checkConnection(t policy.Target) (policy.Decision, *refusal) {
	d := v.policy.Connect(t)
	switch {
	case v.denyFault != nil:
		return d, deny(t, "the saved deny rules cannot be read", "The user can run hutch egress deny on the host to see why.")
	case d.Verdict == policy.Denied:
		return d, deny(t, d.Reason(), "")
	case d.Verdict == policy.Unlisted:
		return d, v.unlisted(policy.Request{Target: t}, d.Reason(), t.Entry())
	}
	return d, nil
}

// checkRequest is checkConnection for an HTTP request, under each method that it names.
func (v *view) checkRequest(t policy.Target, r *http.Request) (policy.Decision, *refusal) {
	d, refused := v.checkConnection(t)
	if refused != nil && d.Verdict != policy.Unlisted || d.Verdict == policy.Allowed {
		return d, refused
	}
	for _, req := range meanings(t, r) {
		switch d = v.policy.Request(req); {
		case d.Verdict == policy.Denied || d.Verdict == policy.Unclear:
			return d, deny(t, d.Reason(), "")
		case d.Verdict == policy.Unlisted && refused == nil:
			refused = v.unlisted(req, "the allowlist has that host, but not for this method and path", req.Entry())
		}
	}
	return d, refused
}

// meanings returns the requests that a server may take r for. Many let a header or
// the query name a method in place of the real one.
func meanings(t policy.Target, r *http.Request) []policy.Request {
	req := policy.Request{Target: t, Method: r.Method, Path: rawPath(r)}
	if isWebSocket(r.Header) {
		req.Method = ""
		return []policy.Request{req}
	}
	all := []policy.Request{req}
	add := func(methods []string) {
		for _, method := range methods {
			if req.Method = strings.ToUpper(strings.TrimSpace(method)); strings.ContainsAny(req.Method, ", ") {
				req.Method = ""
			}
			all = append(all, req)
		}
	}
	for name, values := range r.Header {
		if isHeader(name, "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override") {
			add(values)
		}
	}
	if r.URL.RawQuery != "" {
		add(r.URL.Query()["_method"])
	}
	return all
}

// dropPathOverrides removes the headers that some servers read in place of the path.
func dropPathOverrides(h http.Header) {
	for name := range h {
		if isHeader(name, "X-Original-URL", "X-Rewrite-URL") {
			delete(h, name)
		}
	}
}

// isHeader takes "_" for "-", as a CGI program must.
func isHeader(name string, names ...string) bool {
	name = strings.ReplaceAll(name, "_", "-")
	for _, other := range names {
		if strings.EqualFold(name, other) {
			return true
		}
	}
	return false
}

// recheckInterval is how soon a new deny rule ends a tunnel or a WebSocket.
const recheckInterval = time.Second

// endWhen calls end as soon as the rules satisfy denied, unless stop is called first.
func (s *session) endWhen(denied func(*view) bool, end func()) (stop func()) {
	ctx, stop := context.WithCancel(s.ctx)
	s.tasks.spawn(func() {
		for tick := time.Tick(recheckInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			if denied(s.view()) {
				end()
				return
			}
		}
	})
	return stop
}
