package hutch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
)

// A Sandbox is an open connection to a container. It is safe for concurrent
// use. If the container is stopped or removed, the next call brings it back.
type Sandbox struct {
	config  Config
	manager *sandbox.Manager
	pinned  bool // never started or made again; see sandbox.Attach
	// turn is held while the container is looked after. It is a channel so that
	// waiting for it can be cancelled.
	turn chan struct{}

	mu      sync.Mutex // guards what follows; box and closed change only with turn held too
	box     *sandbox.Box
	closed  bool
	notices []string
	noticed map[string]bool // standing conditions that have been reported
}

// Open makes the sandbox that cfg describes, or connects to the one of that
// name, and returns once it is ready for commands. ctx bounds the opening only.
//
// If no engine answers, the error is an [*EngineError]. If the sandbox exists
// with settings that cannot change in place, it is [ErrChanged].
func Open(ctx context.Context, cfg Config) (*Sandbox, error) { return open(ctx, cfg, false) }

func open(ctx context.Context, cfg Config, mustBeNew bool) (*Sandbox, error) {
	m, err := cfg.manager(ctx)
	if err != nil {
		return nil, err
	}
	want, err := cfg.want(m.Host)
	if err != nil {
		return nil, err
	}
	want.New = mustBeNew
	if cfg.Name == "" || cfg.Throwaway {
		m.Throwaway = sandbox.NewThrowaway()
	}
	if m.Forwarded, _, err = cfg.forwarded(m.EnvFile); err != nil {
		return nil, err
	}
	if err := cfg.dial(ctx, m); err != nil {
		return nil, err
	}
	s := &Sandbox{config: cfg, manager: m, turn: make(chan struct{}, 1), noticed: map[string]bool{}}
	err = s.reopen(ctx, want)
	m.Forwarded = nil
	if err == nil && !link.IsVisit(ctx) {
		// A variable that would be refused with each command is refused now.
		_, _, err = s.overlay(ctx, s.box, nil)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// reopen replaces the connection. The caller has the turn.
func (s *Sandbox) reopen(ctx context.Context, want sandbox.Want) error {
	open := s.manager.Open
	if s.pinned {
		open = s.manager.Attach
	}
	box, err := open(ctx, want)
	if err != nil {
		return exported(err)
	}
	s.mu.Lock()
	old := s.box
	s.box, s.notices = box, append(s.notices, box.Notices...)
	for _, text := range box.Notices {
		s.noticed[text] = true
	}
	s.mu.Unlock()
	s.keepConnected(box)
	if old != nil {
		old.Link.Close()
	}
	return nil
}

// again asks for the sandbox as it is now, which another process may have
// changed, except that its network is never to be more open than it was.
func again(box *sandbox.Box) sandbox.Want {
	return sandbox.Want{Last: box.Record, Defaults: box.Record.Defaults}
}

func (s *Sandbox) takeTurn(ctx context.Context) (release func(), err error) {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.closed {
		<-s.turn
		return nil, ErrClosed
	}
	return func() { <-s.turn }, nil
}

// connect returns a connection that has just been heard from. A request that
// is lost cannot be sent again, because it may have been carried out; so a
// dead connection has to be found out beforehand.
func (s *Sandbox) connect(ctx context.Context) (*sandbox.Box, error) {
	release, err := s.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	replacing := !s.pinned && s.manager.Replacing()
	if replacing {
		notices, err := s.manager.Settle(ctx)
		if err != nil {
			return nil, exported(err)
		}
		s.notify(notices)
	}
	// No engine stops a container in less time than this.
	const fresh = 5 * time.Millisecond
	if l := s.box.Link; !l.Alive() || (replacing || l.Quiet() > fresh) && !s.answers(ctx) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := s.reopen(ctx, again(s.box)); err != nil {
			return nil, err
		}
	}
	return s.box, nil
}

func (s *Sandbox) answers(ctx context.Context) bool {
	wake := s.manager.Wake
	if s.pinned {
		wake = s.manager.StillRuns
	}
	for _, wait := range []time.Duration{2 * time.Second, time.Minute} {
		waiting, cancel := context.WithTimeout(ctx, wait)
		_, err := s.box.Link.Call(waiting, wire.Request{Op: wire.OpPing})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || wake(ctx, s.box.Container) != nil {
			return err == nil
		}
	}
	return false
}

func (s *Sandbox) call(ctx context.Context, req wire.Request) (*wire.Reply, error) {
	box, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	return box.Link.Call(ctx, req)
}

// Name is the sandbox's name, which is empty for a throwaway.
func (s *Sandbox) Name() string { return s.config.Name }

// HostDirMount is where [Config.MountCWD] put the host's directory, or "".
func (s *Sandbox) HostDirMount() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.box.Record.HostDirMount
}

// Notices returns what the user should hear and has not yet: a limit that is
// not in force, a container that had to be replaced. Each is returned once,
// here or in the next command's [Result].
func (s *Sandbox) Notices() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	notices := s.notices
	s.notices = nil
	return notices
}

// notify queues the guest's notices.
func (s *Sandbox) notify(notices []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	const most = 64
	for _, text := range notices {
		if len(s.notices) < most {
			s.notices = append(s.notices, wire.Printable(text))
		}
	}
}

// notifyOnce queues notices of conditions that each command would find again.
func (s *Sandbox) notifyOnce(notices []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, text := range notices {
		if !s.noticed[text] {
			s.noticed[text], s.notices = true, append(s.notices, text)
		}
	}
}

// Close ends the commands that are being waited for, and lets go of the
// sandbox. A named one runs on, with its jobs; a throwaway is gone when Close
// returns. Closing again does nothing.
func (s *Sandbox) Close() error {
	release, err := s.takeTurn(context.Background())
	if err != nil {
		return nil
	}
	defer release()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	defer s.manager.Engine.Close()
	var record *sandbox.Record
	if s.box != nil {
		record = s.box.Record
		s.box.Link.Close()
	}
	if s.manager.Throwaway == "" {
		return nil
	}
	return exported(s.manager.Discard(context.Background(), record))
}
