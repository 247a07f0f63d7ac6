package mcp

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
)

// firstStateless is the first version of the protocol that has no sessions.
// Versions are dates, and so compare as strings.
const firstStateless = "2026-07-28"

// HTTP serves the protocol over Streamable HTTP, with a sandbox for each
// session. Checking who calls, and from where, is left to its caller.
//
// A session is either the protocol's own, or all the requests that have the same
// name. From firstStateless on, nothing but a name tells one client's requests
// from another's, so a client that gives none is offered the earlier versions.
type HTTP struct {
	stateful, stateless *sdk.StreamableHTTPHandler

	maxRequest int64
	idle       time.Duration
	log        *slog.Logger
	life       context.Context
	end        context.CancelFunc
	running    sync.WaitGroup // counts the servers that are yet to be closed

	mu       sync.Mutex // guards what follows, and each session
	sessions map[sessionKey]*httpSession
}

// A sessionKey has a session's name, or else the id that the protocol gave it.
type sessionKey struct{ name, id string }

type httpSession struct {
	server   *server
	requests int
	timer    *time.Timer // runs while there are no requests
}

// serverKey hands the SDK's handler the server that a request is for.
type serverKey struct{}

// NewHTTP returns a handler that ends a session once it has had no request open
// for idle, since many clients leave without a word.
func NewHTTP(maxRequest int64, idle time.Duration, log *slog.Logger) *HTTP {
	handler := func(stateless bool) *sdk.StreamableHTTPHandler {
		return sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
			protocol, _ := r.Context().Value(serverKey{}).(*sdk.Server)
			return protocol
		}, &sdk.StreamableHTTPOptions{
			Stateless: stateless, PropagateRequestCancellation: stateless, MaxRequestBodyBytes: maxRequest, DisableLocalhostProtection: true,
		})
	}
	h := &HTTP{
		stateful: handler(false), stateless: handler(true),
		maxRequest: maxRequest, idle: idle, log: log, sessions: map[sessionKey]*httpSession{},
	}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

// Serve answers one request. name is that of its session, or "". opts, whose
// Open must be set, are for a session that the request begins.
func (h *HTTP) Serve(w http.ResponseWriter, r *http.Request, name string, opts Options) {
	switch id := r.Header.Get("Mcp-Session-Id"); {
	case name != "":
		h.serveNamed(w, r, name, opts)
	case id != "" || r.Method != http.MethodPost:
		h.mu.Lock()
		done := h.beginRequestLocked(h.sessions[sessionKey{id: id}])
		h.mu.Unlock()
		defer done()
		h.stateful.ServeHTTP(w, r)
	case isStateless(r) && r.Header.Get("Mcp-Method") != "server/discover":
		h.askForName(w, r)
	default:
		h.serveFirst(w, r, opts)
	}
}

func isStateless(r *http.Request) bool { return r.Header.Get("Mcp-Protocol-Version") >= firstStateless }

func withServer(r *http.Request, s *server) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), serverKey{}, s.protocol))
}

func refuseStopping(w http.ResponseWriter) {
	http.Error(w, "the server is stopping", http.StatusServiceUnavailable)
}

// askForName refuses a stateless request that has no name. The error is the one
// that makes a client fall back to an earlier version, if it knows one.
func (h *HTTP) askForName(w http.ResponseWriter, r *http.Request) {
	var request struct{ ID json.RawMessage }
	json.NewDecoder(http.MaxBytesReader(w, r.Body, h.maxRequest)).Decode(&request) // Failing that, the id is null.
	versions, _ := json.Marshal(sdk.UnsupportedProtocolVersionData{
		Requested: r.Header.Get("Mcp-Protocol-Version"),
		Supported: slices.DeleteFunc(sdk.SupportedProtocolVersions(), func(v string) bool { return v >= firstStateless }),
	})
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusBadRequest)
	json.NewEncoder(w).Encode(map[string]any{"jsonrpc": "2.0", "id": request.ID, "error": jsonrpc.Error{
		Code: sdk.CodeUnsupportedProtocolVersion, Data: versions,
		Message: "this version of MCP has no sessions, so the URL must say which sandbox is yours; add ?session=NAME, with a name of your choice",
	}})
}

// serveNamed answers a request of a named session, and begins the session if
// the name is new.
func (h *HTTP) serveNamed(w http.ResponseWriter, r *http.Request, name string, opts Options) {
	key := sessionKey{name: name}
	h.mu.Lock()
	if h.life.Err() != nil {
		h.mu.Unlock()
		refuseStopping(w)
		return
	}
	session := h.sessions[key]
	if session == nil {
		session = h.addLocked(key, newServer(h.life, opts))
		h.running.Go(func() { h.closeWhenOver(key, session) })
	}
	done := h.beginRequestLocked(session)
	h.mu.Unlock()
	defer done()
	if isStateless(r) {
		h.stateless.ServeHTTP(w, withServer(r, session.server))
	} else {
		h.stateful.ServeHTTP(w, withServer(r, session.server))
	}
}

// serveFirst answers a request that may begin one of the protocol's sessions.
func (h *HTTP) serveFirst(w http.ResponseWriter, r *http.Request, opts Options) {
	h.mu.Lock()
	if h.life.Err() != nil {
		h.mu.Unlock()
		refuseStopping(w)
		return
	}
	h.running.Add(1)
	h.mu.Unlock()

	// A message that begins no session, such as a probe, is not worth a sandbox.
	begun, open := make(chan struct{}), opts.Open
	opts.Open = func(ctx context.Context, cfg hutch.Config) (*hutch.Sandbox, error) {
		select {
		case <-begun:
			return open(ctx, cfg)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s := newServer(h.life, opts)
	defer func() { go h.follow(s, begun) }()
	h.stateful.ServeHTTP(w, withServer(r, s))
}

// follow lists the session that a server's first request began, if it began one,
// and closes the server once that session is over.
func (h *HTTP) follow(s *server, begun chan struct{}) {
	defer h.running.Done()
	clients := slices.Collect(s.protocol.Sessions())
	if len(clients) == 0 {
		h.closeServer(s)
		return
	}
	key := sessionKey{id: clients[0].ID()}
	h.mu.Lock()
	session := h.addLocked(key, s)
	h.mu.Unlock()
	close(begun)
	h.running.Go(func() { h.closeWhenOver(key, session) })
	clients[0].Wait()
	s.end()
}

func (h *HTTP) addLocked(key sessionKey, s *server) *httpSession {
	session := &httpSession{server: s}
	session.timer = time.AfterFunc(h.idle, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if session.requests == 0 { // One may have come as the timer fired.
			h.removeLocked(key, session)
			s.end()
		}
	})
	h.sessions[key] = session
	return session
}

// removeLocked leaves alone a newer session that has the same name.
func (h *HTTP) removeLocked(key sessionKey, session *httpSession) {
	session.timer.Stop()
	if h.sessions[key] == session {
		delete(h.sessions, key)
	}
}

// closeWhenOver waits for a session to end, and then disconnects its clients and
// closes its sandbox.
func (h *HTTP) closeWhenOver(key sessionKey, session *httpSession) {
	<-session.server.life.Done()
	h.mu.Lock()
	h.removeLocked(key, session)
	h.mu.Unlock()
	for client := range session.server.protocol.Sessions() {
		client.Close()
	}
	h.closeServer(session.server)
}

func (h *HTTP) closeServer(s *server) {
	if err := s.close(); err != nil {
		h.log.Error("cannot remove the sandbox of an MCP session", "error", err)
	}
}

// beginRequestLocked keeps a session from ending as idle until done is called,
// without the lock. The session is nil if its id is unknown, or not yet listed.
func (h *HTTP) beginRequestLocked(session *httpSession) (done func()) {
	if session == nil {
		return func() {}
	}
	session.requests++
	session.timer.Stop()
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		session.requests--
		if session.requests == 0 && session.server.life.Err() == nil {
			session.timer.Reset(h.idle)
		}
	}
}

// Sessions is how many there are.
func (h *HTTP) Sessions() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.sessions)
}

// Close ends every session, and returns once their sandboxes are gone.
func (h *HTTP) Close() {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.running.Wait()
}
