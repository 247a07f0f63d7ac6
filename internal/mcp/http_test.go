package mcp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch"
)

func TestHTTPSessionsEndWhenLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHTTP(1<<20, time.Hour, slog.New(slog.DiscardHandler))
		defer h.Close()
		var opened atomic.Int64
		send := func(ctx context.Context, method, session, body string) *httptest.ResponseRecorder {
			r, w := httptest.NewRequestWithContext(ctx, method, "/", strings.NewReader(body)), httptest.NewRecorder()
			r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"*/*"}, "Mcp-Session-Id": {session}}
			h.Serve(w, r, "", Options{Open: func(context.Context, hutch.Config) (*hutch.Sandbox, error) {
				opened.Add(1)
				return nil, errors.New("no engine")
			}})
			return w
		}
		want := func(when string, sessions int, opens int64) {
			t.Helper()
			if synctest.Wait(); h.Sessions() != sessions || opened.Load() != opens {
				t.Errorf("%s there are %d sessions and %d openings", when, h.Sessions(), opened.Load())
			}
		}
		send(t.Context(), "POST", "", `{"jsonrpc":"2.0","id":1,"method":"ping"}`)
		want("after a probe", 0, 0)
		session := send(t.Context(), "POST", "", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`).Header().Get("Mcp-Session-Id")
		want("after initialize", 1, 1)

		listening, leave := context.WithTimeout(t.Context(), 5*time.Hour)
		defer leave()
		send(listening, "GET", session, "")
		want("after five hours with a stream open", 1, 1)
		time.Sleep(time.Hour + time.Second)
		want("an hour after the client left", 0, 1)
	})
}

func TestNamedSessionsEndWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHTTP(1<<20, time.Hour, slog.New(slog.DiscardHandler))
		defer h.Close()
		var opened atomic.Int64
		listTools := func(name string, status int, text string) {
			t.Helper()
			w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/", strings.NewReader(`{"jsonrpc":"2.0","id":7,"method":"tools/list",
				"params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`))
			r.Header = http.Header{
				"Content-Type": {"application/json"}, "Accept": {"*/*"}, "Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {"tools/list"},
			}
			h.Serve(w, r, name, Options{Open: func(context.Context, hutch.Config) (*hutch.Sandbox, error) {
				opened.Add(1)
				return nil, errors.New("no engine")
			}})
			if got := w.Body.String(); w.Code != status || !strings.Contains(got, text) || !strings.Contains(got, `"id":7`) {
				t.Errorf("the session %q got %d %.300s", name, w.Code, got)
			}
		}
		want := func(when string, sessions int, opens int64) {
			t.Helper()
			synctest.Wait()
			if h.Sessions() != sessions || opened.Load() != opens {
				t.Errorf("%s there are %d sessions and %d openings", when, h.Sessions(), opened.Load())
			}
		}
		listTools("", 400, "?session=NAME")
		listTools("", 400, `"supported":["2025-11-25"`)
		want("with no name", 0, 0)
		listTools("a", 200, "edit_file")
		listTools("b", 200, "edit_file")
		time.Sleep(59 * time.Minute)
		listTools("a", 200, "edit_file")
		want("with two names", 2, 2)
		time.Sleep(2 * time.Minute)
		want("once b is idle", 1, 2)
		listTools("b", 200, "edit_file")
		want("once b is back", 2, 3)
	})
}
