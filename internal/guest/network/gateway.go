//go:build linux

// Package network is the guest's side of the network: the proxy port and DNS, which
// lead to a host, and the host's connections to ports in the container.
package network

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// maxCarried leaves a few streams for look-ups, which would otherwise time out
// behind the connections that wait.
const maxCarried = wire.MaxGuestStreams - 6

// A Gateway takes the container's connections to a host, which judges them.
type Gateway struct {
	guest   Guest
	carried chan struct{} // has an entry for each connection under way
	names   resolver
	lookups lookups

	askedForAddress atomic.Bool
}

// Guest is what a Gateway needs from the daemon.
type Guest interface {
	// OpenStream sends req to the host that is to carry client, which may be nil.
	OpenStream(req wire.Request, client *net.TCPConn) (*wire.Stream, error)
	// Notify keeps a notice for the next command to end.
	Notify(text string)
	// NotifyRunning gives a notice to each command that runs now.
	NotifyRunning(text string)
}

// NewGateway returns a gateway that listens nowhere yet.
func NewGateway(guest Guest) *Gateway {
	return &Gateway{guest: guest, carried: make(chan struct{}, maxCarried)}
}

// ListenProxy accepts proxy clients at addr.
func (g *Gateway) ListenProxy(addr netip.AddrPort) (net.Listener, error) {
	return g.open(addr, wire.Request{Op: wire.OpProxy})
}

// open carries each connection to addr as req. Past maxCarried they wait in
// the kernel's queue, where they cost the daemon no memory or descriptors.
func (g *Gateway) open(addr netip.AddrPort, req wire.Request) (net.Listener, error) {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return nil, err
	}
	accept := func() (*net.TCPConn, error) {
		conn, err := l.AcceptTCP()
		if err == nil {
			g.carried <- struct{}{}
		}
		return conn, err
	}
	go AcceptAll(accept, func(conn *net.TCPConn) {
		defer func() { <-g.carried }()
		g.carry(conn, req)
	})
	return l, nil
}

func (g *Gateway) carry(conn *net.TCPConn, req wire.Request) {
	g.lookups.use(req.Host)
	s, err := g.guest.OpenStream(req, conn)
	if err != nil {
		g.guest.Notify("a program could not reach the network while no hutch process was attached to the sandbox")
		turnAway(conn, req.Op == wire.OpProxy || req.Port == 80)
		return
	}
	pipe := s.Pipe()
	pipe.Other = func(kind wire.Kind, text []byte) {
		if kind == wire.Notice {
			g.guest.NotifyRunning(string(text))
		}
	}
	pipe.Splice(conn)
}

// turnAway ends a connection that has no host to go to.
func turnAway(conn *net.TCPConn, speaksHTTP bool) {
	defer conn.Close()
	if !speaksHTTP {
		conn.SetLinger(0) // a reset cannot be taken for an empty answer
		return
	}
	const text = "no hutch process is attached to this sandbox, so it has no way out; any hutch command brings the route back"
	fmt.Fprintf(conn, "HTTP/1.1 503 %s\r\nConnection: close\r\n\r\n%[1]s\n", text)
	conn.CloseWrite()
	conn.SetReadDeadline(time.Now().Add(time.Second))
	io.Copy(io.Discard, conn) // closing with bytes unread would reset it
}
