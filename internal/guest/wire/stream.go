package wire

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// ErrReset means that the peer closed a stream before the exchange was over.
var ErrReset = errors.New("the other end hung up")

// A Stream is one exchange. One goroutine may receive while others send.
type Stream struct {
	conn      *Conn
	id        uint32
	gone      chan struct{}
	interrupt chan struct{}
	lent      []byte // the payload that Recv last returned

	// conn.mu guards these.
	changed     sync.Cond
	queue       []frame
	window      int // the most that the peer may have sent without credit
	peerWindow  int // the same for us
	read        int // how much has been read, as far as hostWindow
	credit      int // what we may still send
	used        int // what the peer has sent and not been credited for
	owed        int // the part of used that has been read
	closed      bool
	peerClosed  bool
	hungUp      bool
	interrupted bool
	deadlines   [2]deadline
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

// The directions that a deadline can apply to.
const (
	receiving = iota
	sending
)

// Conn is the connection that carries the stream.
func (s *Stream) Conn() *Conn { return s.conn }

// Gone is closed once either side has closed the stream, or the connection
// has ended. Frames that arrived before the peer left can still be received.
func (s *Stream) Gone() <-chan struct{} { return s.gone }

// Interrupted is closed once the peer has called Interrupt.
func (s *Stream) Interrupted() <-chan struct{} { return s.interrupt }

// Interrupt signals the peer, ahead of any frames that it has not read.
func (s *Stream) Interrupt() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if !s.hungUp {
		s.conn.queueLocked(s.id, kindInterrupt, nil)
	}
}

// Send sends one frame of at most MaxFrame bytes, waiting for room.
func (s *Stream) Send(kind Kind, payload []byte) error { return s.send(kind, payload, false) }

// send with join may add Data to a frame that is still waiting, which spares the peer a write.
func (s *Stream) send(kind Kind, payload []byte, join bool) error {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	cost := len(payload) + frameCost
	for {
		if err := s.stoppedLocked(sending); err != nil {
			return err
		}
		if s.credit >= cost && len(c.backlog) < softBacklog {
			break
		}
		s.changed.Wait()
	}
	if join && c.extendLocked(s.id, payload) {
		s.credit -= len(payload)
		return nil
	}
	s.credit -= cost
	c.queueLocked(s.id, kind, payload)
	return nil
}

// Recv returns the next frame. The payload is valid until the next call.
func (s *Stream) Recv() (Kind, []byte, error) {
	freePayload(s.lent)
	s.lent = nil
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := s.awaitFrameLocked(); err != nil {
		return 0, nil, err
	}
	f := s.queue[0]
	s.queue[0] = frame{}
	s.queue = s.queue[1:]
	s.lent = f.payload
	s.read = min(s.read+len(f.payload), hostWindow)
	s.widenLocked()
	// An older peer goes on with the first window, so credit must not wait for more than that.
	if s.owed += len(f.payload) + frameCost; s.owed >= s.firstWindow()/4 && !s.hungUp {
		c.queueLocked(s.id, kindCredit, binary.BigEndian.AppendUint32(nil, uint32(s.owed)))
		s.used -= s.owed
		s.owed = 0
	}
	return f.kind, f.payload, nil
}

// firstWindow is the window that both directions start with.
func (s *Stream) firstWindow() int {
	_, window := Side(s.id % 2).limits()
	return window
}

// widenLocked gives a guest's stream a larger window once it has proved to be a download.
// With the first window, the host would often have to wait for credit.
func (s *Stream) widenLocked() {
	c := s.conn
	if c.side == Guest && s.window < hostWindow && s.read == hostWindow && c.widened < maxWidened && !s.hungUp {
		s.window = hostWindow
		c.widened++
		c.queueLocked(s.id, kindWiden, nil)
	}
}

// Peek returns the kind of the next frame, and leaves the frame to Recv. If none comes
// in time, the error is [os.ErrDeadlineExceeded].
func (s *Stream) Peek(wait time.Duration) (Kind, error) {
	s.setDeadline(receiving, time.Now().Add(wait))
	defer s.setDeadline(receiving, time.Time{})
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if err := s.awaitFrameLocked(); err != nil {
		return 0, err
	}
	return s.queue[0].kind, nil
}

func (s *Stream) awaitFrameLocked() error {
	for len(s.queue) == 0 {
		if err := s.stoppedLocked(receiving); err != nil {
			return err
		}
		s.changed.Wait()
	}
	return nil
}

func (s *Stream) stoppedLocked(direction int) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.peerClosed:
		return ErrReset
	case s.conn.err != nil:
		return s.conn.err
	case s.deadlines[direction].passed():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// Close ends the stream. What was sent is still delivered. It never blocks.
func (s *Stream) Close() error {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed, s.queue = true, nil
	if s.window > s.firstWindow() {
		c.widened--
	}
	s.hangUpLocked()
	c.queueLocked(s.id, kindClose, nil)
	// The opener keeps its place until the peer has let go too. So the peer
	// never counts more streams than the opener does.
	if s.peerClosed || Side(s.id%2) != c.side {
		c.forgetLocked(s)
	}
	return nil
}

func (s *Stream) hangUpLocked() {
	if !s.hungUp {
		s.hungUp = true
		close(s.gone)
	}
	s.changed.Broadcast()
}

func (s *Stream) receiveLocked(f frame) error {
	switch {
	case s.peerClosed:
	case f.kind == kindClose:
		s.peerClosed = true
		s.hangUpLocked()
		if s.closed {
			s.conn.forgetLocked(s)
		}
	case f.kind == kindInterrupt && !s.interrupted:
		s.interrupted = true
		close(s.interrupt)
	case f.kind == kindWiden:
		s.credit += hostWindow - s.peerWindow
		s.peerWindow = hostWindow
	case f.kind == kindCredit:
		if len(f.payload) != 4 || int64(binary.BigEndian.Uint32(f.payload)) > int64(s.peerWindow-s.credit) {
			return errors.New("the peer gave credit that it did not owe")
		}
		s.credit += int(binary.BigEndian.Uint32(f.payload))
	case f.kind >= Part && !s.closed:
		if s.used += len(f.payload) + frameCost; s.used > s.window {
			return errors.New("the peer overran its window")
		}
		s.queue = append(s.queue, f)
	}
	s.changed.Broadcast()
	return nil
}

func (s *Stream) setDeadline(direction int, at time.Time) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	d := &s.deadlines[direction]
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{at: at}
	if wait := time.Until(at); !at.IsZero() && wait > 0 {
		d.timer = time.AfterFunc(wait, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			s.changed.Broadcast()
		})
	}
	s.changed.Broadcast()
}
