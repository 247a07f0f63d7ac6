// Package warm keeps things that are slow to make ready ahead of their use.
package warm

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// calm is how long after a Take the refill waits, because making a sandbox
	// takes the processors from the taker's first commands.
	calm = 50 * time.Millisecond
	// mostAtOnce bounds a refill. An engine gets no faster with more.
	mostAtOnce = 4
	checkEvery = 5 * time.Second
)

// Options describe a pool.
type Options[T any] struct {
	Size    int
	Make    func(context.Context) (T, error)
	Discard func(T) error
	// Fresh says whether an item that has waited can still be used. It must be quick.
	Fresh func(T) bool
	// Failed hears of each error of Make, which is tried again after a while.
	Failed func(error)
}

// A Pool hands out each of its items once. It is safe for concurrent use.
type Pool[T any] struct {
	opts    Options[T]
	stop    context.CancelFunc
	wake    chan struct{}
	full    chan struct{} // closed when it first is
	workers sync.WaitGroup

	mu        sync.Mutex // guards what follows
	ready     []T        // oldest first
	stale     []T
	making    int
	failures  int // in a row
	notBefore time.Time
	filled    bool
}

// New returns a pool, which fills in the background. ctx gives Make its values,
// and does not end the pool.
func New[T any](ctx context.Context, opts Options[T]) *Pool[T] {
	p := &Pool[T]{opts: opts, wake: make(chan struct{}, 1), full: make(chan struct{})}
	ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
	p.workers.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-time.After(p.tend(ctx)):
			case <-p.wake:
			case <-ctx.Done():
			}
		}
	})
	return p
}

// Full is closed once the pool has filled for the first time.
func (p *Pool[T]) Full() <-chan struct{} { return p.full }

// Len is how many items are ready.
func (p *Pool[T]) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.ready)
}

// Take returns an item if one is ready. It never waits.
func (p *Pool[T]) Take() (item T, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.poke()
	if p.dropStaleLocked(); len(p.ready) == 0 {
		return item, false
	}
	item = p.ready[0]
	p.ready = slices.Delete(p.ready, 0, 1)
	if p.failures == 0 {
		p.notBefore = time.Now().Add(calm)
	}
	return item, true
}

func (p *Pool[T]) poke() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *Pool[T]) dropStaleLocked() {
	p.ready = slices.DeleteFunc(p.ready, func(item T) bool {
		stale := !p.opts.Fresh(item)
		if stale {
			p.stale = append(p.stale, item)
		}
		return stale
	})
}

// tend starts the work that is due, and says when to look again.
func (p *Pool[T]) tend(ctx context.Context) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) == p.opts.Size && !p.filled {
		p.filled = true
		close(p.full)
	}
	if wait := time.Until(p.notBefore); wait > 0 {
		return wait
	}
	p.dropStaleLocked()
	for _, item := range p.stale {
		p.workers.Go(func() { p.opts.Discard(item) })
	}
	p.stale = nil
	// The first goes alone: it may have an image to pull, or be bound to fail.
	most := mostAtOnce
	if p.failures > 0 || !p.filled && len(p.ready) == 0 {
		most = 1
	}
	for ; len(p.ready)+p.making < p.opts.Size && p.making < most; p.making++ {
		p.workers.Go(func() { p.add(ctx) })
	}
	return checkEvery
}

func (p *Pool[T]) add(ctx context.Context) {
	item, err := p.opts.Make(ctx)
	if err != nil && ctx.Err() == nil {
		p.opts.Failed(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.poke()
	if p.making--; err != nil {
		p.notBefore = time.Now().Add(time.Second << min(p.failures, 6))
		p.failures++
	} else {
		p.ready, p.failures = append(p.ready, item), 0
	}
}

// Close discards what has not been taken, and returns the first error.
func (p *Pool[T]) Close() error {
	p.stop()
	p.workers.Wait()
	p.mu.Lock()
	left := slices.Concat(p.ready, p.stale)
	p.ready, p.stale = nil, nil
	p.mu.Unlock()
	var discarding errgroup.Group
	discarding.SetLimit(2 * mostAtOnce)
	for _, item := range left {
		discarding.Go(func() error { return p.opts.Discard(item) })
	}
	return discarding.Wait()
}
