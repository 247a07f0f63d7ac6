package egress

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
	"github.com/hutch-sandbox/hutch/internal/egress/scrub"
)

// hopByHop reports whether a header, by its canonical name, is for one link only.
func hopByHop(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

// endToEnd returns a copy of the headers that a proxy passes on.
func endToEnd(h http.Header) http.Header {
	out := h.Clone()
	for name := range out {
		if hopByHop(name) || httpguts.HeaderValuesContainsToken(h["Connection"], name) {
			delete(out, name)
		}
	}
	return out
}

func isWebSocket(h http.Header) bool {
	return httpguts.HeaderValuesContainsToken(h["Connection"], "Upgrade") && strings.EqualFold(h.Get("Upgrade"), "websocket")
}

// outbound returns the request to send upstream, without its body. absolute
// says that it goes to a company's proxy.
func outbound(r *http.Request, scheme string, t policy.Target, absolute bool) *http.Request {
	out := &http.Request{
		Method:        r.Method,
		URL:           &url.URL{Scheme: scheme, Host: t.String(), RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery},
		Host:          cmp.Or(r.Host, t.String()),
		Header:        endToEnd(r.Header),
		ContentLength: r.ContentLength,
		Trailer:       r.Trailer,
	}
	// HTTP/2 admits bytes that a server would read otherwise than the policy did.
	if !httpguts.ValidHostHeader(out.Host) {
		out.Host = t.String()
	}
	out.URL.RawQuery = strings.ReplaceAll(out.URL.RawQuery, " ", "%20")
	// Opaque is sent as it is, where Path would be escaped again. But an Opaque
	// that starts with two slashes makes an absolute URL.
	switch path := strings.ReplaceAll(rawPath(r), " ", "%20"); {
	case absolute:
		out.URL.Opaque = "//" + out.Host + "/" + strings.TrimPrefix(path, "/")
	case strings.HasPrefix(path, "//"):
		out.URL.Path, out.URL.RawPath = r.URL.Path, r.URL.RawPath
	default:
		out.URL.Opaque = path
	}
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = nil // Otherwise the transport adds its own.
	}
	if httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers") {
		out.Header.Set("Te", "trailers")
	}
	// Any other upgrade, such as to h2c, could carry requests that are never checked.
	if isWebSocket(r.Header) {
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", "websocket")
	}
	return out
}

// rawPath returns a request's path exactly as its client wrote it.
func rawPath(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if path == "*" || strings.HasPrefix(path, "/") {
		return path
	}
	_, rest, _ := strings.Cut(path, "://")
	_, rest, _ = strings.Cut(rest, "/")
	return "/" + rest
}

// askReadable narrows a request to responses that can be scrubbed.
func askReadable(h http.Header) {
	delete(h, "Sec-Websocket-Extensions")
	if _, ok := h["Grpc-Accept-Encoding"]; ok {
		h.Set("Grpc-Accept-Encoding", "identity")
	}
	offers, ok := h["Accept-Encoding"]
	if !ok {
		return
	}
	var kept []string
	for offer := range strings.SplitSeq(strings.Join(offers, ","), ",") {
		coding, _, _ := strings.Cut(offer, ";")
		// A part of a compressed body cannot be read alone.
		coding = strings.TrimSpace(coding)
		if coding != "" && scrub.Readable(strings.ToLower(coding)) && h["Range"] == nil {
			kept = append(kept, strings.TrimSpace(offer))
		}
	}
	h.Set("Accept-Encoding", cmp.Or(strings.Join(kept, ", "), "identity"))
}

// An upload is a request's body, as the transport gets it. The transport may go on reading
// after it has returned a response.
type upload struct {
	mu       sync.Mutex
	body     io.Reader
	complete atomic.Bool

	keep int                    // how many of the first bytes to remember
	kept atomic.Pointer[[]byte] // apart from mu, which a read holds while it waits
}

// start returns the first bytes that have been read.
func (u *upload) start() []byte {
	if kept := u.kept.Load(); kept != nil {
		return *kept
	}
	return nil
}

func (u *upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.complete.Load() {
		return 0, io.EOF
	} else if u.body == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := u.body.Read(p)
	if kept := u.start(); len(kept) < u.keep {
		u.kept.Store(new(append(kept, p[:min(n, u.keep-len(kept))]...)))
	}
	if err == io.EOF {
		u.complete.Store(true)
	}
	return n, err
}

func (u *upload) Close() error { return nil }

// unfinished reports whether the client has more to send.
func (u *upload) unfinished() bool { return u != nil && !u.complete.Load() }

// reclaim takes the body back, and interrupts a read of it.
func (u *upload) reclaim(w http.ResponseWriter) {
	if !u.unfinished() {
		return
	}
	http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0))
	u.mu.Lock()
	defer u.mu.Unlock()
	u.body = nil
}
