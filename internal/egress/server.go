package egress

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/audit"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// idleTimeout ends a connection that has no request under way, as a server
// would. The guest has only so many, and a client's pool could keep them all.
const idleTimeout = 75 * time.Second

// serveHTTP serves the requests on conn, and returns when conn is no longer used.
// No request times out: a response may be silent for as long as its client waits.
func (s *session) serveHTTP(conn net.Conn, handle http.HandlerFunc) {
	done := make(chan struct{})
	var handlers taskGroup
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if handlers.join() {
				defer handlers.leave()
				s.admit(w, r, handle)
			}
		}),
		BaseContext: func(net.Listener) context.Context { return s.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				close(done)
			}
		},
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxRequestHeader,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(io.Discard, "", 0),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          maxStreams,
			MaxReadFrameSize:              copyBuffer,
			MaxReceiveBufferPerConnection: streamWindow,
			MaxReceiveBufferPerStream:     streamWindow / 4, // one stalled upload must not stop the rest
		},
	}
	server.Serve(&oneConn{conn: conn})
	<-done
	handlers.wait()
}

// admit handles a request unless the sandbox has too many open. Those that
// will be refused count too, since a client that does not read keeps them open.
func (s *session) admit(w http.ResponseWriter, r *http.Request, handle http.HandlerFunc) {
	switch {
	case r.Method == http.MethodConnect && r.ProtoMajor == 1: // A tunnel is limited as a connection, and not as a request.
		handle(w, r)
	case s.requests.take():
		defer s.requests.release()
		handle(w, r)
	default:
		refusal := s.report(audit.Entry{Method: r.Method}, tooMany("requests", maxRequests))
		if r.ProtoMajor != 1 {
			panic(http.ErrAbortHandler) // A reset, unlike a response, needs no client to read it.
		}
		refusal.respond(w, r)
	}
}

// oneConn is a listener that has one connection to give.
type oneConn struct {
	conn net.Conn
	once sync.Once
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	err = net.ErrClosed
	l.once.Do(func() { conn, err = l.conn, nil })
	return conn, err
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }

func defaultPort(scheme string) int {
	if scheme == "https" {
		return 443
	}
	return 80
}

// proxyRequest handles a request made to the proxy itself. A URL's host
// replaces the Host header, so the two cannot disagree.
func (s *session) proxyRequest(w http.ResponseWriter, r *http.Request) {
	scheme := r.URL.Scheme
	if r.Method == http.MethodConnect {
		scheme = "https"
	}
	if r.URL.Host == "" || scheme != "http" && scheme != "https" {
		s.report(audit.Entry{Method: r.Method}, notProxyRequest()).respond(w, r)
		return
	}
	t, err := policy.ParseTarget(r.URL.Host, defaultPort(scheme))
	if err != nil {
		s.report(audit.Entry{Method: r.Method}, badHost(err)).respond(w, r)
	} else if r.Method != http.MethodConnect {
		s.forward(w, r, scheme, t)
	} else if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
		s.connect(withBuffered(conn, buffered.Reader), t)
	}
}

// pinnedRequest returns the handler for a connection that was made to t. Each
// request must be for t, and is checked afresh.
func (s *session) pinnedRequest(scheme string, t policy.Target) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var problem *refusal
		if r.Method == http.MethodConnect {
			problem = deny(t, "it is not to be used as a further proxy", "")
		} else if named, err := policy.ParseTarget(r.Host, t.Port); r.Host != "" && (err != nil || named != t) {
			problem = mismatch(t, "Host header", r.Host)
		}
		if problem != nil {
			s.report(requestEntry(t, scheme, r), problem).respond(w, r)
			return
		}
		s.forward(w, r, scheme, t)
	}
}
