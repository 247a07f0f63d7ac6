package hutch

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// A Sandbox is an open connection to a container. It is safe for concurrent
// use. If the container is stopped or removed, the next call brings it back.
type Sandbox sandbox.Handle

func (s *Sandbox) handle() *sandbox.Handle { return (*sandbox.Handle)(s) }

// Open makes the sandbox that cfg describes, or connects to the one of that
// name, and returns once it is ready for commands. ctx bounds the opening only.
//
// If no engine answers, the error is an [*EngineError]. If the sandbox exists
// with settings that cannot change in place, it is a [*ChangeError], which
// matches [ErrChanged].
func Open(ctx context.Context, cfg Config) (*Sandbox, error) {
	h, err := sandbox.Open(ctx, sandbox.ConfigFrom(cfg))
	return (*Sandbox)(h), exported(err)
}

// connect returns a connection that has just been heard from.
func (s *Sandbox) connect(ctx context.Context) (*sandbox.Conn, error) {
	conn, err := s.handle().Connect(ctx)
	return conn, exported(err)
}

func (s *Sandbox) call(ctx context.Context, req wire.Request) (*wire.Reply, error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn.Link.Call(ctx, req)
}

// Name is the sandbox's name, which is empty for a throwaway.
func (s *Sandbox) Name() string { return s.handle().Config().Name }

// HostDirMount is where [Config.MountCWD] put the host's directory, or "".
func (s *Sandbox) HostDirMount() string { return s.handle().Conn().Record.HostDirMount }

// Notices returns what the user should hear and has not yet: a limit that is
// not in force, a container that had to be replaced. Each is returned once,
// here or in the next command's [Result].
func (s *Sandbox) Notices() []string { return s.handle().TakeNotices() }

func (s *Sandbox) notify(notices []string) { s.handle().Notify(notices) }

// Close ends the commands that are being waited for, and lets go of the
// sandbox. A named one runs on, with its jobs; a throwaway is gone when Close
// returns. It waits for the files that a [Sandbox.Restore] has replaced to be
// deleted. Closing again does nothing.
func (s *Sandbox) Close() error { return exported(s.handle().Close()) }
