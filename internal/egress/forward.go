package egress

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/audit"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
	"github.com/hutch-sandbox/hutch/internal/egress/scrub"
)

const halfClosedWait = time.Minute

// An exchange is one request and its response.
type exchange struct {
	*session
	ctx    context.Context // ends when the client no longer waits
	w      http.ResponseWriter
	r      *http.Request
	target policy.Target
	entry  audit.Entry
	upload *upload    // nil if the request has no body
	scrub  *scrub.Set // nil if the server cannot know a key

	onUnauthorized []func() // to call if the server answers 401
}

// forward checks a request, sends it upstream and passes the response back.
func (s *session) forward(w http.ResponseWriter, r *http.Request, scheme string, t policy.Target) {
	ctx, answered, cancel := s.clientContext(r)
	defer cancel()
	x := &exchange{session: s, ctx: ctx, w: w, r: r, target: t, entry: requestEntry(t, scheme, r)}
	v, decision, refused := s.decide(ctx, func(v *view) (policy.Decision, *refusal) { return v.checkRequest(t, r) })
	if refused != nil {
		x.fail(refused)
		return
	}
	x.entry.Reason = decision.Reason()

	// A company's proxy wants plain HTTP as requests, not in a tunnel.
	var relay *url.URL
	if _, mapped := v.route.hosts[t.Host]; scheme == "http" && !mapped {
		if via := v.route.upstreamFor(scheme, t); via != nil && !isSOCKS(via) {
			relay = via
		}
	}
	out := outbound(r, scheme, t, relay != nil)
	if decision.Rule.Narrow() || v.policy.Restricts(t) {
		dropPathOverrides(out.Header)
	}
	if v.knowsKey(t.Host) {
		var made []scrub.Pair
		if scheme == "https" {
			var err error
			if made, err = x.swap(v, out); err != nil {
				x.entry.Secrets = nil
				x.fail(err)
				return
			}
		}
		// The newest view knows a key that a command has just given.
		x.scrub = s.current.Load().scrub.With(made...)
		askReadable(out.Header)
	}
	if r.ContentLength != 0 {
		x.upload = &upload{body: r.Body}
		if x.scrub != nil && x.entry.Secrets == nil {
			x.upload.keep = maxBodyStart
		}
		out.Body = x.upload
		http.NewResponseController(w).EnableFullDuplex()
		defer x.upload.reclaim(w)
	}

	transport := v.route.pools().origin
	if relay != nil {
		if err := v.route.checkAddresses(ctx, t); err != nil {
			x.fail(err)
			return
		}
		transport = v.route.pools().relay
	}
	resp, err := x.roundTrip(v, transport, out)
	if err != nil {
		x.fail(err)
		return
	}
	defer resp.Body.Close()
	answered()
	x.explainMisplaced(v, out, resp.StatusCode)
	if resp.StatusCode == http.StatusUnauthorized {
		for _, reject := range x.onUnauthorized {
			reject()
		}
	}
	if relay != nil && resp.StatusCode == http.StatusProxyAuthRequired {
		x.fail(upstreamError(resp.StatusCode))
		return
	}
	// A proxy's error page, or its answer to TRACE, may quote the request.
	if relay != nil && relay.User != nil && (resp.StatusCode >= 400 || r.Method == http.MethodTrace) {
		x.scrub = s.current.Load().scrub.With(scrub.Forms(credentials(relay), "REDACTED")...)
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		x.webSocket(resp)
	} else {
		x.respond(resp)
	}
}

// clientContext returns a context that ends when the client gives up.
//
// The end of a client's input usually means that it has. But after its last
// request a client may close its sending side and wait, as busybox wget does.
// Such a client waits halfClosedWait at most for the response to begin. Once it
// has begun, a failed write shows that the client has gone.
func (s *session) clientContext(r *http.Request) (ctx context.Context, answered, cancel func()) {
	if r.ProtoMajor != 1 || !r.Close {
		return r.Context(), func() {}, func() {}
	}
	ctx, cancel = context.WithCancel(s.ctx)
	waiting, answered := context.WithCancel(ctx)
	s.tasks.spawn(func() {
		select {
		case <-waiting.Done():
			return
		case <-r.Context().Done():
		}
		select {
		case <-waiting.Done():
		case <-time.After(halfClosedWait):
			cancel()
		}
	})
	return ctx, answered, cancel
}

// roundTrip sends the request. It is logged as soon as it has a connection,
// when its address has passed and before any of it is sent.
func (x *exchange) roundTrip(v *view, transport *http.Transport, out *http.Request) (*http.Response, error) {
	var mu sync.Mutex // The transport may call the trace's hooks after RoundTrip has returned.
	var logged, returned bool
	var conn *responseOnlyConn // nil with HTTP/2
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		returned = true
		if !logged {
			x.entry.Secrets = nil
		}
	}()
	ctx := context.WithValue(x.ctx, dialOptionsKey{}, dialOptions{out.URL.Scheme, isWebSocket(out.Header)})
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		PutIdleConn: func(error) {
			mu.Lock()
			defer mu.Unlock()
			if conn != nil {
				conn.answered.Add(1)
			}
		},
		GotConn: func(got httptrace.GotConnInfo) {
			mu.Lock()
			defer mu.Unlock()
			conn, _ = got.Conn.(*responseOnlyConn)
			if conn != nil {
				conn.taken.Add(1)
			}
			if !logged && !returned {
				logged = true
				v.allowed(x.entry)
			}
		},
		Got1xxResponse: func(code int, header textproto.MIMEHeader) error {
			mu.Lock()
			defer mu.Unlock()
			// The server sends its own 100 when the transport reads the body.
			if !returned && code != http.StatusContinue && x.r.ProtoAtLeast(1, 1) {
				maps.Copy(x.w.Header(), x.clean(http.Header(header)))
				x.w.WriteHeader(code)
				clear(x.w.Header())
			}
			return nil
		},
	})
	resp, err := transport.RoundTrip(out.WithContext(ctx))
	mu.Lock()
	defer mu.Unlock()
	if err == nil && conn != nil && resp.ContentLength > 0 && resp.Body != http.NoBody {
		conn.body.Store(resp.ContentLength)
	}
	return resp, err
}

// fail answers in the server's place. Nothing must have been written yet.
func (x *exchange) fail(err error) {
	if x.ctx.Err() != nil {
		panic(http.ErrAbortHandler) // the client has gone
	}
	x.upload.reclaim(x.w)
	x.report(x.entry, explain(x.target, err)).respond(x.w, x.r)
}

// clean returns the headers to pass on to the client.
func (x *exchange) clean(h http.Header) http.Header {
	h = endToEnd(h)
	if x.scrub == nil {
		return h
	}
	for name, values := range h {
		if x.scrub.ContainsFold(name) {
			delete(h, name)
		}
		for i, value := range values {
			values[i] = x.scrub.String(value)
		}
	}
	return h
}
