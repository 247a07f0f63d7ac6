package serve

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/mcp"
)

// serveMCP gives each session a throwaway sandbox. Like the session, it is this
// server's alone and goes with it.
func (s *Server) serveMCP(w *response, r *http.Request) error {
	template, name := cmp.Or(r.URL.Query().Get("template"), defaultTemplate), r.URL.Query().Get("session")
	t, err := s.fleet.Template(template)
	if err != nil {
		return err
	}
	if name != "" {
		// A client must not get another template's sandbox, whose network may be wider.
		name = strconv.Quote(template) + name
	}
	if r.Method == http.MethodGet {
		// This stream has no end for a graceful stop to wait for.
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(s.stopping, cancel)()
		r = r.WithContext(ctx)
	}
	var done func() error
	s.mcp.Serve(w, r, name, mcp.Options{
		Config: t.Config, Version: s.opts.Version,
		Open: func(ctx context.Context, cfg hutch.Config) (box *hutch.Sandbox, err error) {
			box, done, err = s.fleet.Throwaway(ctx, cfg)
			if err != nil && ctx.Err() == nil {
				s.log.Error("cannot open the sandbox of an MCP session", "error", err)
			}
			return box, err
		},
		Close: func(*hutch.Sandbox) error { return done() },
	})
	return nil
}
