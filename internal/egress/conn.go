package egress

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// linger is how long a closing connection waits for its peer to close too.
	linger = 500 * time.Millisecond
	// finalReadWait is how long a server that has hung up is still read from.
	finalReadWait = 2 * time.Second
)

func closeWrite(conn net.Conn) error {
	if c, ok := conn.(interface{ CloseWrite() error }); ok {
		return c.CloseWrite()
	}
	return errors.ErrUnsupported
}

// A lingeringConn discards what its peer is still sending before it closes. A client
// in the middle of an upload would otherwise get a reset and not its answer.
type lingeringConn struct {
	net.Conn
	once sync.Once
}

func (c *lingeringConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *lingeringConn) Close() (err error) {
	c.once.Do(func() {
		timer := time.AfterFunc(linger, func() { c.Conn.Close() })
		defer timer.Stop()
		if c.CloseWrite() == nil && c.SetReadDeadline(time.Time{}) == nil {
			io.Copy(io.Discard, c.Conn)
		}
		err = c.Conn.Close()
	})
	return err
}

// A countedConn is an upstream connection that gives back its slot when closed.
type countedConn struct {
	net.Conn
	release func() // gives back the slot and closes the channel; may be called twice
	closed  chan struct{}
}

// Write is slow to report a failure. A server that rejects an upload answers
// and hangs up, and its answer must be read before the connection is given up.
func (c *countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		select {
		case <-c.closed:
		case <-time.After(finalReadWait):
		}
	}
	return n, err
}

func (c *countedConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// A replayConn is a connection whose first bytes have been read ahead.
type replayConn struct {
	net.Conn
	ahead []byte
	ready chan struct{} // if not nil, closed once ahead is complete
}

func (c *replayConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *replayConn) Read(p []byte) (int, error) {
	if c.ready != nil {
		<-c.ready
	}
	if len(c.ahead) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	if len(c.ahead) == 0 {
		c.ahead = nil
	}
	return n, nil
}

// more reads further ahead.
func (c *replayConn) more() error {
	var b [2048]byte
	n, err := c.Conn.Read(b[:])
	c.ahead = append(c.ahead, b[:n]...)
	if n > 0 {
		return nil
	}
	return err
}

// withBuffered gives conn back the bytes that r has read ahead of its user.
func withBuffered(conn net.Conn, r *bufio.Reader) net.Conn {
	if r.Buffered() == 0 {
		return conn
	}
	b, _ := r.Peek(r.Buffered())
	return &replayConn{Conn: conn, ahead: bytes.Clone(b)}
}

// relay copies both ways until both have ended. Either side may finish sending
// and go on receiving.
func (p *Proxy) relay(guest, up net.Conn) {
	half := func(dst, src net.Conn) {
		if p.copy(dst, src) != nil || closeWrite(dst) != nil {
			up.Close()
			guest.Close()
		}
	}
	var both sync.WaitGroup
	both.Go(func() { half(up, guest) })
	half(guest, up)
	both.Wait()
}

func (p *Proxy) copy(dst io.Writer, src io.Reader) error {
	buf := p.buffers.Get().(*[copyBuffer]byte)
	defer p.buffers.Put(buf)
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buf[:])
	return err
}
