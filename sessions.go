package hutch

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// SessionInfo describes a session.
type SessionInfo struct {
	Name string `json:"name"`
	// Cwd is where its next command starts.
	Cwd string `json:"cwd"`
}

// Sessions lists the sessions that have begun, by name.
func (s *Sandbox) Sessions(ctx context.Context) ([]SessionInfo, error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := conn.Link.Call(ctx, wire.Request{Op: wire.OpSessions})
	if err != nil {
		return nil, err
	}
	infos := make([]SessionInfo, len(reply.Sessions))
	for i, session := range reply.Sessions {
		infos[i] = SessionInfo{Name: string(session.Name), Cwd: string(session.Dir)}
	}
	return infos, nil
}

// Reset forgets the session's directory, variables, functions and options, so that
// its next command begins it anew. Files, jobs and processes are left as they are.
func (s *Session) Reset(ctx context.Context) error {
	if err := sandbox.CheckName("session", s.name); err != nil {
		return err
	}
	conn, err := s.sandbox.connect(ctx)
	if err == nil {
		_, err = conn.Link.Call(ctx, wire.Request{Op: wire.OpReset, Command: &wire.Command{Session: wire.Text(s.name)}})
	}
	return err
}
