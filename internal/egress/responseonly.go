package egress

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
)

// A responseOnlyConn is an HTTP/1 connection that gives its transport only the bytes
// that answer a request. The transport would print any others, such as a body
// that is longer than it says, to the program's standard logger, and they may
// hold a key.
//
// So no read goes past a place where a response can end, which is a blank line
// or the last byte of a stated length. And between requests the connection ends
// if it has anything to read.
type responseOnlyConn struct {
	net.Conn
	// These count the requests that were given the connection, those that have
	// begun to be written, and those whose response has been read to its end.
	// A request may start before the one before it is counted as answered.
	taken, asked, answered atomic.Int64
	body                   atomic.Int64 // what is left of a stated length

	ahead []byte // read from Conn and not yet returned
	store []byte
}

func (c *responseOnlyConn) Write(p []byte) (int, error) {
	c.asked.Store(c.taken.Load())
	return c.Conn.Write(p)
}

func (c *responseOnlyConn) Read(p []byte) (n int, err error) {
	data := c.ahead
	if len(data) == 0 {
		// An error that comes with bytes can be dropped, since the next read repeats it.
		n, err = c.Conn.Read(p)
		if n == 0 {
			return 0, err
		}
		data = p[:n]
	}
	if c.asked.Load() <= c.answered.Load() {
		return 0, io.EOF
	}
	n = min(len(p), len(data))
	if left := c.body.Load(); left > 0 {
		n = int(min(int64(n), left))
		c.body.Add(-int64(n))
	} else {
		n = throughBlankLine(data[:n])
	}
	if len(c.ahead) > 0 {
		c.ahead = c.ahead[copy(p, data[:n]):]
	} else {
		c.store = append(c.store[:0], data[n:]...)
		c.ahead = c.store
	}
	return n, nil
}

// throughBlankLine returns the length of b up to the end of its first blank
// line, or all of it. b may start anywhere in a line.
func throughBlankLine(b []byte) int {
	for at := 0; ; {
		n := bytes.IndexByte(b[at:], '\n')
		if n < 0 {
			return len(b)
		} else if n == 0 || n == 1 && b[at] == '\r' {
			return at + n + 1
		}
		at += n + 1
	}
}
