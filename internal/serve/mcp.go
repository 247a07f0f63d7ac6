package serve

import (
	"cmp"
	"context"
	"net/http"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/mcp"
)

// serveMCP gives each session a throwaway sandbox. Like the session, it is this
// server's alone and goes with it.
func (s *Server) serveMCP(w *response, r *http.Request) error {
	t, err := s.fleet.Template(cmp.Or(r.URL.Query().Get("template"), defaultTemplate))
	if err != nil {
		return err
	}
	if r.Method == http.MethodGet {
		// This stream has no end for a graceful stop to wait for.
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(s.stopping, cancel)()
		r = r.WithContext(ctx)
	}
	var done func() error
	s.mcp.Serve(w, r, mcp.Options{
		Config: t.Config, Version: s.opts.Version,
		Open: func(ctx context.Context, cfg hutch.Config) (box *hutch.Sandbox, err error) {
			if box, done, err = s.fleet.Throwaway(ctx, cfg); err != nil && ctx.Err() == nil {
				s.log.Error("cannot open the sandbox of an MCP session", "error", err)
			}
			return box, err
		},
		Close: func(*hutch.Sandbox) error { return done() },
	})
	return nil
}
