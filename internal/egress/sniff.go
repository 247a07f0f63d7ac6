package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"
)

type protocol int

const (
	undecided protocol = iota
	silent             // the client closed without a word
	otherTCP
	plainHTTP
	overTLS
	brokenTLS
)

// sniffTimeout is how long a client may pause in what could still be the first
// line of an HTTP request, before it is taken for another protocol.
const sniffTimeout = time.Second

// A sniffedConn is a connection whose client's first bytes are being examined.
// Its fields hold once ready is closed, and reads start from the first byte.
type sniffedConn struct {
	replayConn
	protocol protocol
	sni      string
}

// startSniffing starts to find out what the client speaks.
func (s *session) startSniffing(conn net.Conn) *sniffedConn {
	o := &sniffedConn{replayConn: replayConn{Conn: conn, ready: make(chan struct{})}}
	s.tasks.spawn(func() {
		defer close(o.ready)
		o.sniff()
	})
	return o
}

// within reports whether the protocol is known in the time given.
func (o *sniffedConn) within(d time.Duration) bool {
	select {
	case <-o.ready:
		return true
	case <-time.After(d):
		return false
	}
}

func (o *sniffedConn) sniff() {
	if o.more() != nil {
		o.protocol = silent
		return
	}
	for o.protocol = identify(o.ahead); o.protocol == undecided; o.protocol = identify(o.ahead) {
		o.SetReadDeadline(time.Now().Add(sniffTimeout))
		err := o.more()
		o.SetReadDeadline(time.Time{})
		if err != nil || len(o.ahead) > maxRequestHeader {
			o.protocol = otherTCP
			return
		}
	}
	if o.protocol != overTLS {
		return
	}
	// The standard library reads the hello, however it is fragmented.
	o.protocol = brokenTLS
	tls.Server(&helloReader{Conn: o.Conn, from: &o.replayConn}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			o.protocol, o.sni = overTLS, hello.ServerName
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
}

// identify names the protocol that a client's first bytes begin.
func identify(b []byte) protocol {
	const handshakeRecord, majorVersion, version = 0x16, 3, "HTTP/1."
	if len(b) == 0 || len(b) == 1 && b[0] == handshakeRecord {
		return undecided
	} else if b[0] == handshakeRecord && b[1] == majorVersion {
		return overTLS
	}
	method, rest, spaced := bytes.Cut(b, []byte(" "))
	if len(method) == 0 || len(method) > 24 || len(bytes.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")) > 0 {
		return otherTCP
	} else if !spaced {
		return undecided
	}
	target, rest, _ := bytes.Cut(rest, []byte(" "))
	switch {
	case bytes.ContainsFunc(target, func(r rune) bool { return r < ' ' }):
		return otherTCP
	case bytes.HasPrefix(rest, []byte(version)):
		return plainHTTP
	case bytes.HasPrefix([]byte(version), rest):
		return undecided
	}
	return otherTCP
}

// helloReader reads ahead on a connection, keeps what it reads, and sends nothing.
type helloReader struct {
	net.Conn
	from   *replayConn
	offset int
}

func (r *helloReader) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func (r *helloReader) Read(p []byte) (int, error) {
	if r.offset > maxRequestHeader {
		return 0, io.ErrShortBuffer
	}
	if r.offset == len(r.from.ahead) {
		if err := r.from.more(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.from.ahead[r.offset:])
	r.offset += n
	return n, nil
}
