package sandbox

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/test/memengine"
)

// A sharedEngine keeps locks and labels as a cluster does.
type sharedEngine struct {
	*memengine.Client
	locked bool        // by another machine
	held   atomic.Bool // by this one
	lose   context.CancelCauseFunc
}

func (e *sharedEngine) Relabel(ctx context.Context, id string, labels map[string]string) error {
	return e.SetLabels(ctx, id, labels)
}

func (e *sharedEngine) Lock(ctx context.Context, _ string) (held context.Context, unlock func(), err error) {
	held, e.lose = context.WithCancelCause(ctx)
	e.held.Store(true)
	return held, func() { e.lose(nil); e.held.Store(false) }, nil
}

func (e *sharedEngine) Locked(context.Context, string) (bool, error) {
	return e.locked || e.held.Load(), nil
}

func TestASharedEngineKeepsTheRecordAndTheLock(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	shared := &sharedEngine{Client: w.Client()}
	c := w.config("box")
	c.Settings.Persist = new(false)
	_, err := OpenOn(ctx, shared, c)
	w.ok(err)
	c.Settings.Workdir = "/changed"
	_, err = OpenOn(ctx, shared, c)
	w.ok(err)
	r, err := OpenOn(ctx, shared, w.bare("box"))
	w.ok(err)
	w.equal("the working directory", r.Workdir(), "/changed")
	w.equal("on the host", w.files(), []string(nil))

	// A collection spares what another machine is at work on.
	m := w.named("box")
	m.Engine = shared
	w.ok(m.Stop(ctx))
	for _, shared.locked = range []bool{true, false} {
		removed, err := m.Collect(ctx, Collection{OlderThan: time.Nanosecond})
		w.ok(err)
		w.equal("collected", len(removed) == 1, !shared.locked)
	}

	// A holder that has lost the lock makes no more changes.
	shared.Before = func(step string) error {
		if step == "start" {
			shared.lose(errors.New("the lock was lost"))
		}
		return nil
	}
	_, err = OpenOn(ctx, shared, c)
	w.contains(err, "the lock was lost")
}
