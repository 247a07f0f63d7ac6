package proc

import (
	"context"
	"sync"
	"time"
)

// A Gate holds back work during a freeze. Work runs between Enter and Leave, and
// must not enter the same gate again meanwhile. The zero Gate is open.
type Gate struct {
	mu       sync.Mutex
	inside   int           // calls of Enter that have not left
	closers  int           // calls of Close that have not been undone
	opened   chan struct{} // closed when closers falls to zero
	emptied  chan struct{} // if not nil, closed when inside falls to zero
	closedAt time.Time
	paused   time.Duration // how long the gate was closed before closedAt
}

// Enter waits until the gate is open, and enters. It reports false, without
// entering, if cancel is closed first.
func (g *Gate) Enter(cancel <-chan struct{}) bool {
	for {
		opened := g.enterIfOpen()
		if opened == nil {
			return true
		}
		select {
		case <-opened:
		case <-cancel:
			return false
		}
	}
}

// TryEnter enters only if the gate is open now.
func (g *Gate) TryEnter() bool { return g.enterIfOpen() == nil }

// enterIfOpen returns nil if it has entered, and otherwise a channel to wait on.
func (g *Gate) enterIfOpen() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closers > 0 {
		return g.opened
	}
	g.inside++
	return nil
}

// Leave ends the work that Enter or TryEnter let in.
func (g *Gate) Leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inside--; g.inside == 0 && g.emptied != nil {
		close(g.emptied)
		g.emptied = nil
	}
}

// Close lets no more work in until it has been undone by a call of Open.
func (g *Gate) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closers++; g.closers == 1 {
		g.opened, g.closedAt = make(chan struct{}), time.Now()
	}
}

// Open undoes one call of Close.
func (g *Gate) Open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closers--; g.closers == 0 {
		g.paused += time.Since(g.closedAt)
		close(g.opened)
	}
}

// Drain waits until the work that had entered a closed gate has left.
func (g *Gate) Drain(ctx context.Context) error {
	g.mu.Lock()
	if g.inside == 0 {
		g.mu.Unlock()
		return nil
	}
	if g.emptied == nil {
		g.emptied = make(chan struct{})
	}
	emptied := g.emptied
	g.mu.Unlock()
	select {
	case <-emptied:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// now is the time on a clock that stands still while the gate is closed.
func (g *Gate) now() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closers > 0 {
		return g.closedAt.Add(-g.paused)
	}
	return time.Now().Add(-g.paused)
}

// AfterFunc is [time.AfterFunc], but counts only the time that the gate is open.
// The stop function reports whether it has kept f from being called.
func (g *Gate) AfterFunc(wait time.Duration, f func()) (stop func() bool) {
	var mu sync.Mutex // guards timer and over
	var timer *time.Timer
	over := false
	due := g.now().Add(wait)
	isDue := func() bool {
		g.Enter(nil)
		defer g.Leave()
		mu.Lock()
		defer mu.Unlock()
		if over {
			return false
		}
		if left := due.Sub(g.now()); left > 0 {
			timer.Reset(left)
			return false
		}
		over = true
		return true
	}
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(wait, func() {
		if isDue() {
			f()
		}
	})
	return func() bool {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		stopped := !over
		over = true
		return stopped
	}
}
