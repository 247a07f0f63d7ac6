package hutch

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/bridge"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

func init() {
	bridge.Root = bridge.Calls[Config, *Sandbox]{
		Open: openPinned, Exchange: (*Sandbox).exchange,
		Manager: func(ctx context.Context, cfg Config) (*sandbox.Manager, error) {
			m, err := cfg.manager(ctx)
			if err != nil {
				return nil, err
			}
			return m, cfg.dial(ctx, m)
		},
		Check: func(ctx context.Context, cfg Config) error {
			m, err := cfg.manager(ctx)
			if err == nil {
				_, err = cfg.want(m.Host)
			}
			return err
		},
		Box: func(s *Sandbox) *sandbox.Box {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.box
		},
	}
}

func openPinned(ctx context.Context, cfg Config, how bridge.Opening) (*Sandbox, error) {
	m, err := cfg.manager(ctx)
	if err != nil {
		return nil, err
	}
	var want sandbox.Want
	if how.New {
		if want, err = cfg.want(m.Host); err != nil {
			return nil, err
		}
		if want.New = true; want.Rules != nil {
			want.Rules.Alone = how.Alone
		}
	}
	if err := cfg.dial(ctx, m); err != nil {
		return nil, err
	}
	s := &Sandbox{config: cfg, manager: m, pinned: !how.New, turn: make(chan struct{}, 1), noticed: map[string]bool{}}
	if err := s.reopen(ctx, want); err != nil {
		s.Close()
		return nil, err
	}
	s.pinned = true
	m.Unfile()
	return s, nil
}
