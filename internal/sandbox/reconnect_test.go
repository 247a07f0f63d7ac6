package sandbox

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/test/memengine"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestAStalledConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	client := w.Client()
	var writes atomic.Int32
	client.Before = func(step string) error {
		if step == "guest write" {
			writes.Add(1)
		}
		return nil
	}
	h, err := w.openIn(client, w.config("box"))
	w.ok(err)
	defer h.Close()
	first := h.Conn()
	client.Stall()
	testenv.Eventually(t, "the link to be quiet", func() bool { return first.Link.Quiet() > recentlyHeard })
	w.write(h, "/root/file", "once")
	w.equal("stalled", first.Link.Stalled(), true)
	w.equal("writes", writes.Load(), int32(1))

	// A call that is waiting already gets an error, since it may have been carried out.
	second := h.Conn()
	client.Stall()
	_, err = second.Link.Call(t.Context(), wire.Request{Op: wire.OpFlush})
	w.equal("lost", errors.Is(err, wire.ErrLost), true)
	testenv.Eventually(t, "a new connection, unasked", func() bool { return h.Conn() != second })
}

func TestASlowGuestKeepsItsConnection(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	client := w.Client()
	h, err := w.openIn(client, w.config("box"))
	w.ok(err)
	defer h.Close()
	// No step can pass until the watchdog has had time to try another connection.
	wake := time.Now().Add(4 * time.Second)
	client.Before = func(string) error {
		time.Sleep(time.Until(wake))
		return nil
	}
	conn := h.Conn()
	_, err = conn.Link.Call(t.Context(), wire.Request{Op: wire.OpFlush})
	w.ok(err)
	w.write(h, "/root/file", "")
	w.equal("the same connection", h.Conn() == conn, true)
}

// A pullingEngine has no images, and pulls for ever.
type pullingEngine struct {
	*memengine.Client
	pulling chan struct{}
}

func (e pullingEngine) ImageFor(context.Context, string, string) (*engine.Image, error) {
	return nil, engine.ErrNotFound
}

func (e pullingEngine) Pull(ctx context.Context, _, _ string, _ func(done, total int64)) error {
	close(e.pulling)
	<-ctx.Done()
	return ctx.Err()
}

func TestCloseWaitsForNoPull(t *testing.T) {
	w := newWorld(t)
	h := w.open(w.config("box"))
	slow := pullingEngine{w.Client(), make(chan struct{})}
	w.ok(slow.Remove(t.Context(), h.Conn().Container, true))
	h.manager.Engine = slow
	<-h.Conn().Link.Done()
	failed := make(chan error)
	for range 2 {
		go func() {
			_, err := h.Connect(t.Context())
			failed <- err
		}()
	}
	<-slow.pulling
	w.ok(h.Close())
	w.equal("the call that pulls", <-failed, ErrClosed)
	w.equal("the call behind it", <-failed, ErrClosed)
}

func TestACallerThatStartsNoCommandReconnectsWithoutKeys(t *testing.T) {
	w := newWorld(t)
	c := w.config("box")
	c.Settings.Network, c.Egress.Secrets = "proxy", []egress.Secret{{Env: "HUTCH_TEST_KEY", Hosts: []string{"a.example"}}}
	t.Setenv("HUTCH_TEST_KEY", "a-key-that-is-long-enough")
	w.open(c)
	t.Setenv("HUTCH_TEST_KEY", "")
	_, err := w.openIn(w.Client(), w.bare("box"))
	w.contains(err, "HUTCH_TEST_KEY")

	c = w.bare("box")
	c.NoCommands = true
	h := w.open(c)
	h.Conn().Link.HangUp()
	w.write(h, "/root/file", "after the cut")
}

func TestAServedSandboxIsNeverStartedAgain(t *testing.T) {
	w := newWorld(t)
	c := w.config("served")
	c.Settings.Persist, c.NoRestart, c.MustBeNew = new(false), true, true
	h := w.open(c)
	w.mark(h, "old")
	c.MustBeNew = false
	w.equal("from another server", w.state(w.open(c)), allOld)
	w.equal("on the host", w.files(), []string(nil))

	w.ok(w.named("served").Stop(t.Context()))
	<-h.Conn().Link.Done()
	_, err := h.Connect(t.Context())
	w.equal("once stopped", err, errNotRunning)
}

func TestASandboxComesBack(t *testing.T) {
	w := newWorld(t)
	var log bytes.Buffer
	c := w.config("box")
	c.Logger = slog.New(slog.NewTextHandler(&log, nil))
	h := w.open(c)
	w.mark(h, "old")
	w.ok(w.named("box").Stop(t.Context()))
	<-h.Conn().Link.Done()
	w.equal("after a stop", w.state(h), allOld)

	w.ok(w.named("box").Stop(t.Context()))
	<-h.Conn().Link.Done()
	removed, err := w.named("").Collect(t.Context(), Collection{OlderThan: time.Nanosecond})
	w.ok(err)
	w.equal("collected", len(removed), 1)
	w.equal("after a collection", w.state(h), layerLost)
	w.contains(h.TakeNotices(), "had been removed")
	w.contains(&log, "connecting again")
	w.contains(&log, "container made")
}
