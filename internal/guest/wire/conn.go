package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"
)

// ErrLost is the cause of every failure of the connection itself.
var ErrLost = errors.New("the connection to the sandbox was lost")

const (
	headerSize = 9
	// Senders wait while softBacklog bytes are unwritten. Frames that cannot
	// wait end the connection at hardBacklog: the peer is not reading.
	softBacklog = 256 << 10
	hardBacklog = 8 << 20
)

// Side is which end of a connection a Conn is. Its value is the parity of the
// streams that it opens.
type Side uint32

// The sides.
const (
	Guest Side = 0
	Host  Side = 1
)

func (s Side) limits() (streams, window int) {
	if s == Guest {
		return MaxGuestStreams, guestWindow
	}
	return maxHostStreams, hostWindow
}

// A Conn carries many streams over one pipe.
type Conn struct {
	pipe   io.ReadWriteCloser
	side   Side
	handle func(*Stream)
	done   chan struct{}
	owned  sync.WaitGroup

	mu       sync.Mutex // guards what follows, and the fields of every Stream
	writable sync.Cond  // backlog has grown
	vacancy  sync.Cond  // a stream of ours has ended
	backlog  []byte
	tail     int // where the backlog's last frame starts
	streams  map[uint32]*Stream
	count    [2]int    // live streams, by the side that opened them
	last     [2]uint32 // the highest stream number, likewise
	widened  int       // live streams that this side has widened
	heard    time.Time
	err      error
}

// NewConn starts the protocol on pipe, after the greeting. It calls handle in
// a goroutine for each stream that the peer opens, and then closes the stream.
func NewConn(pipe io.ReadWriteCloser, side Side, handle func(*Stream)) *Conn {
	c := &Conn{pipe: pipe, side: side, handle: handle, done: make(chan struct{}), streams: map[uint32]*Stream{}}
	c.writable.L, c.vacancy.L = &c.mu, &c.mu
	c.last[Host] = 1
	c.owned.Go(func() { c.fail(c.readFrames()) })
	c.owned.Go(func() { c.fail(c.writeFrames()) })
	return c
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Quiet is how long ago the peer last sent anything.
func (c *Conn) Quiet() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.heard)
}

// Streams is how many of the streams that this side has opened are still open.
func (c *Conn) Streams() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.count[c.side]
}

// HangUp ends the connection.
func (c *Conn) HangUp() { c.fail(io.EOF) }

// Close hangs up, and waits for the connection's goroutines and handlers.
func (c *Conn) Close() error {
	c.HangUp()
	c.owned.Wait()
	return nil
}

func (c *Conn) fail(cause error) {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return
	}
	c.err = ErrLost
	if cause != io.EOF {
		c.err = fmt.Errorf("%w: %v", ErrLost, cause)
	}
	for _, s := range c.streams {
		s.hangUpLocked()
	}
	c.writable.Signal()
	c.vacancy.Broadcast()
	close(c.done)
	c.mu.Unlock()
	c.pipe.Close()
}

// Open starts a stream with a request. It waits while too many are open.
func (c *Conn) Open(req Request) (*Stream, error) { return c.OpenContext(context.Background(), req) }

// OpenContext is Open for a peer that may never read or close. ctx bounds the
// opening only.
func (c *Conn) OpenContext(ctx context.Context, req Request) (*Stream, error) {
	message, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	if len(message) > MaxMessage {
		return nil, fmt.Errorf("the request is over the limit of %d MiB", MaxMessage>>20)
	}
	kind, first, rest := nextPiece(message)
	s, err := c.open(ctx, kind, first)
	if err == nil && len(rest) > 0 {
		stop := context.AfterFunc(ctx, func() { s.Close() })
		if err = s.sendPieces(rest); !stop() && err != nil {
			err = ctx.Err()
		}
		if err != nil {
			s.Close()
		}
	}
	return s, err
}

// open numbers a stream and queues its first frame in one step, which keeps
// the numbers in order.
func (c *Conn) open(ctx context.Context, kind Kind, payload []byte) (*Stream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	limit, _ := c.side.limits()
	for c.err == nil && c.count[c.side] >= limit {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		stop := context.AfterFunc(ctx, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.vacancy.Broadcast()
		})
		c.vacancy.Wait()
		stop()
	}
	if c.err != nil {
		return nil, c.err
	}
	if c.last[c.side] > math.MaxUint32-2 {
		go c.fail(errors.New("no stream numbers are left"))
		return nil, ErrLost
	}
	s := c.addLocked(c.last[c.side] + 2)
	s.credit -= len(payload) + frameCost
	c.queueLocked(s.id, kind, payload)
	return s, nil
}

func (c *Conn) addLocked(id uint32) *Stream {
	opener := Side(id % 2)
	_, window := opener.limits()
	s := &Stream{conn: c, id: id, window: window, peerWindow: window, credit: window, gone: make(chan struct{}), interrupt: make(chan struct{})}
	s.changed.L = &c.mu
	c.streams[id], c.last[opener] = s, id
	c.count[opener]++
	return s
}

func (c *Conn) forgetLocked(s *Stream) {
	delete(c.streams, s.id)
	c.count[s.id%2]--
	c.vacancy.Broadcast()
}

func (c *Conn) queueLocked(id uint32, kind Kind, payload []byte) {
	if c.err != nil {
		return
	}
	c.tail = len(c.backlog)
	c.backlog = binary.BigEndian.AppendUint32(c.backlog, id)
	c.backlog = append(c.backlog, byte(kind))
	c.backlog = binary.BigEndian.AppendUint32(c.backlog, uint32(len(payload)))
	c.backlog = append(c.backlog, payload...)
	c.writable.Signal()
}

// extendLocked adds data to the backlog's last frame, if that is the stream's Data and has room.
func (c *Conn) extendLocked(id uint32, data []byte) bool {
	if len(c.backlog) == 0 {
		return false
	}
	last := c.backlog[c.tail:]
	size := len(last) - headerSize + len(data)
	if binary.BigEndian.Uint32(last) != id || Kind(last[4]) != Data || size > MaxFrame {
		return false
	}
	binary.BigEndian.PutUint32(last[5:], uint32(size))
	c.backlog = append(c.backlog, data...)
	return true
}

func (c *Conn) writeFrames() error {
	var batch []byte
	for {
		c.mu.Lock()
		for c.err == nil && len(c.backlog) == 0 {
			c.writable.Wait()
		}
		batch, c.backlog = c.backlog, batch[:0]
		if len(batch) >= softBacklog {
			for _, s := range c.streams {
				s.changed.Broadcast()
			}
		}
		err := c.err
		c.mu.Unlock()
		if err != nil {
			return err
		}
		if _, err := c.pipe.Write(batch); err != nil {
			return err
		}
	}
}

func (c *Conn) readFrames() error {
	r := frameReader{pipe: c.pipe, buf: make([]byte, 16<<10)}
	for {
		id, f, err := r.next()
		if err == nil {
			err = c.deliver(id, f)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Conn) deliver(id uint32, f frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	// Each stream of ours may have queued its first frame without waiting.
	if len(c.backlog) > hardBacklog+c.count[c.side]*MaxFrame {
		return errors.New("the peer sends but does not read")
	}
	c.heard = time.Now()
	s := c.streams[id]
	if s == nil {
		opener := Side(id % 2)
		if opener == c.side || id <= c.last[opener] {
			return nil // a stream that we have closed
		}
		if limit, _ := opener.limits(); c.count[opener] >= limit {
			return errors.New("the peer opened too many streams")
		}
		s = c.addLocked(id)
		c.owned.Go(func() {
			defer s.Close()
			c.handle(s)
		})
	}
	return s.receiveLocked(f)
}
