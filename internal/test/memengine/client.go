package memengine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A Client is one process's use of a World, and is an [engine.Engine]. Each of its
// calls, and each request that it sends to a guest, is a step.
type Client struct {
	world *World
	// Before, if set, is called ahead of each step, and an error takes the place of
	// that step. Calls do not overlap.
	Before func(step string) error

	stepping sync.Mutex
	crashed  chan struct{}
	ended    chan struct{} // closed by End
	streams  []*stream     // guarded by world.mu
}

// Client returns the engine as a new process has it.
func (w *World) Client() *Client {
	return &Client{world: w, crashed: make(chan struct{}), ended: make(chan struct{})}
}

// ErrCrash, from Before, is the process being killed. Its streams end, its
// throwaways go, and none of its calls returns, so none of its clean-up runs.
var ErrCrash = errors.New("the process has crashed")

// Step is for the caller's own steps, such as those on the host's disk.
func (c *Client) Step(name string) error {
	if err := c.tryStep(name); err != ErrCrash {
		return err
	}
	<-c.ended
	return ErrCrash
}

func (c *Client) tryStep(name string) error {
	c.stepping.Lock()
	defer c.stepping.Unlock()
	if c.hasCrashed() {
		return ErrCrash
	} else if c.Before == nil {
		return nil
	}
	err := c.Before(name)
	if err == ErrCrash {
		c.crash()
	}
	return err
}

func (c *Client) crash() {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	close(c.crashed)
	for _, s := range c.streams {
		s.guest.HangUp()
		if s.container.spec.AutoRemove {
			c.world.remove(s.container)
		}
	}
}

// Crashed is closed when the process crashes.
func (c *Client) Crashed() <-chan struct{} { return c.crashed }

func (c *Client) hasCrashed() bool {
	select {
	case <-c.crashed:
		return true
	default:
		return false
	}
}

// End lets the calls of a crashed process return, so that its goroutines end.
func (c *Client) End() { close(c.ended) }

// Stall makes the streams that are open now stay open and carry nothing.
func (c *Client) Stall() {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	for _, s := range c.streams {
		s.stalled.Store(true)
	}
}

// A stream is the host's end of a connection to a guest.
type stream struct {
	net.Conn
	client    *Client
	container *container
	guest     *wire.Conn
	greeting  io.Reader
	stalled   atomic.Bool
}

func (c *Client) Connect(ctx context.Context, id, _ string, _ []string) (io.ReadWriteCloser, error) {
	s := &stream{client: c, greeting: strings.NewReader(wire.Greeting)}
	err := c.with(ctx, "connect", id, func(k *container) error {
		if k.State != engine.Running {
			return fmt.Errorf("container %s is not running", id)
		}
		host, inside := net.Pipe()
		s.Conn, s.container, s.guest = host, k, wire.NewConn(inside, wire.Guest, guest{c, k}.handle)
		k.guests, c.streams = append(k.guests, s.guest), append(c.streams, s)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *stream) Read(p []byte) (int, error) {
	if n, _ := s.greeting.Read(p); n > 0 {
		return n, nil
	}
	for {
		n, err := s.Conn.Read(p)
		s.waitIfCrashed()
		if err != nil || !s.stalled.Load() {
			return n, err
		}
	}
}

func (s *stream) Write(p []byte) (int, error) {
	if s.stalled.Load() {
		return len(p), nil
	}
	n, err := s.Conn.Write(p)
	s.waitIfCrashed()
	return n, err
}

func (s *stream) waitIfCrashed() {
	if s.client.hasCrashed() {
		<-s.client.ended
	}
}
