package link

import (
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A connection to an engine can stay open and carry nothing, as it does after a
// laptop has slept. Silence alone does not show that, because the guest may be
// paused or short of CPU, and hanging up would end its commands. So a link is given
// up only if the same guest answers on a new connection and not on this one.

const (
	// watchdogTick is how often the link is looked at.
	watchdogTick = 500 * time.Millisecond
	// patience is how long the guest gets for each step: to say something unasked,
	// to answer a ping, and to do so once it has answered on a new connection.
	patience = time.Second
	// maxPatience spaces out the tries at a guest that answers on no connection.
	maxPatience = 16 * time.Second
)

// Stalled reports whether the link ended because it had stopped carrying anything.
func (l *Link) Stalled() bool { return l.stalled.Load() }

// watch runs until the link ends. It pings only while a call is waiting, so an
// idle link costs the engine nothing. dial makes another connection to the guest.
func (l *Link) watch(dial func(context.Context) (*Link, error)) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-l.Done()
		cancel()
	}()
	for wait(ctx, watchdogTick) {
		if l.Streams() > 0 && l.Quiet() > patience && l.isStalled(ctx, dial) {
			l.stalled.Store(true)
			l.HangUp()
		}
	}
}

// isStalled returns once the guest has been heard from, on one connection or another.
func (l *Link) isStalled(ctx context.Context, dial func(context.Context) (*Link, error)) bool {
	ctx, heard := context.WithCancel(ctx)
	defer heard()
	asked := time.Now()
	go func() {
		l.Call(ctx, wire.Request{Op: wire.OpPing})
		heard()
	}()
	silent := func() bool { return l.Quiet() >= time.Since(asked) }
	for pause := patience; wait(ctx, pause) && silent(); pause = min(2*pause, maxPatience) {
		if answers(ctx, dial) {
			return wait(ctx, patience) && silent()
		}
	}
	return false
}

func answers(ctx context.Context, dial func(context.Context) (*Link, error)) bool {
	ctx, cancel := context.WithTimeout(ctx, maxPatience)
	defer cancel()
	other, err := dial(ctx)
	if err != nil {
		return false
	}
	defer other.Close()
	_, err = other.Call(ctx, wire.Request{Op: wire.OpPing})
	return err == nil
}

// wait reports whether d has passed before ctx is done.
func wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
