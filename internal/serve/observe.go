package serve

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// A response records what the logs and metrics say of a request. None of it is the
// client's own text, so a path or a query that holds a secret is in neither.
type response struct {
	http.ResponseWriter
	body                    *requestBody
	status                  int
	route, sandbox, problem string
}

func (w *response) WriteHeader(status int) {
	if w.status == 0 && status >= 200 {
		w.status = status
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) Flush() { http.NewResponseController(w.ResponseWriter).Flush() }

func (w *response) FlushError() error { return http.NewResponseController(w.ResponseWriter).Flush() }

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (s *Server) observe(plain http.ResponseWriter, r *http.Request) {
	r, body := limitBody(plain, r, s.bodyTimeout)
	defer body.release()
	w, began := &response{ResponseWriter: plain, body: body}, time.Now()
	defer func() { // a stream that is cut ends in a panic
		status := cmp.Or(w.status, http.StatusOK)
		s.metrics.answered(w.route, status)
		level := slog.LevelDebug
		switch {
		case status == http.StatusInternalServerError && w.route != "port", status == http.StatusServiceUnavailable && w.problem != "" && r.Context().Err() == nil:
			level = slog.LevelError
		case w.problem != "" && (status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusTooManyRequests):
			level = slog.LevelWarn
		}
		if !s.log.Enabled(r.Context(), level) {
			return
		}
		attrs := []any{"route", w.route, "status", status, "duration_ms", time.Since(began).Milliseconds(), "client", r.RemoteAddr}
		if w.sandbox != "" {
			attrs = append(attrs, "sandbox", w.sandbox)
		}
		if level != slog.LevelDebug && w.problem != "" {
			attrs = append(attrs, "error", w.problem)
		}
		s.log.Log(r.Context(), level, "request", attrs...)
	}()
	s.route(w, r)
}

var createBuckets = [...]float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}

type metrics struct {
	mu       sync.Mutex
	requests map[outcome]int64
	within   [len(createBuckets)]int64
	creates  int64
	seconds  float64
}

type outcome struct {
	route  string
	status int
}

func (m *metrics) answered(route string, status int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.requests == nil {
		m.requests = map[outcome]int64{}
	}
	m.requests[outcome{route, status}]++
}

func (m *metrics) created(took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.creates, m.seconds = m.creates+1, m.seconds+took.Seconds()
	for i, upperBound := range createBuckets {
		if took.Seconds() <= upperBound {
			m.within[i]++
		}
	}
}

// serveMetrics writes Prometheus's text format. Its library would add to the
// start of every hutch command.
func (s *Server) serveMetrics(w *response, _ *http.Request) error {
	var text bytes.Buffer
	var name string
	family := func(short, kind, help string) {
		name = "hutch_" + short
		fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	sample := func(value any, format string, args ...any) {
		fmt.Fprintf(&text, "%s%s %v\n", name, fmt.Sprintf(format, args...), value)
	}
	stats := s.fleet.Stats()
	family("sandboxes", "gauge", "Sandboxes that clients have, through any replica.")
	sample(stats.Running, `{state="running"}`)
	sample(stats.Paused, `{state="paused"}`)
	family("sandboxes_starting", "gauge", "Sandboxes that clients are waiting for.")
	sample(stats.Starting, "")
	family("mcp_sessions", "gauge", "MCP sessions.")
	sample(s.mcp.Sessions(), "")
	family("pool_ready", "gauge", "Sandboxes that wait in a pool.")
	for _, template := range slices.Sorted(maps.Keys(stats.Ready)) {
		sample(stats.Ready[template], "{template=%q}", template)
	}
	family("sandboxes_created_total", "counter", "Sandboxes handed out.")
	sample(stats.FromPool, `{from="pool"}`)
	sample(stats.Started, `{from="engine"}`)
	family("sandboxes_ended_total", "counter", "Sandboxes removed.")
	sample(stats.Killed, `{reason="killed"}`)
	sample(stats.Expired, `{reason="expired"}`)

	m := &s.metrics
	m.mu.Lock()
	family("create_seconds", "histogram", "How long clients waited for a sandbox.")
	for i, upperBound := range createBuckets {
		sample(m.within[i], `_bucket{le="%v"}`, upperBound)
	}
	sample(m.creates, `_bucket{le="+Inf"}`)
	sample(m.seconds, "_sum")
	sample(m.creates, "_count")
	family("requests_total", "counter", "Requests answered.")
	for _, o := range slices.SortedFunc(maps.Keys(m.requests), func(a, b outcome) int {
		return cmp.Or(strings.Compare(a.route, b.route), a.status-b.status)
	}) {
		sample(m.requests[o], `{route=%q,status="%d"}`, o.route, o.status)
	}
	m.mu.Unlock()

	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	text.WriteTo(w)
	return nil
}
