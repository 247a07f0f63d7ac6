//go:build linux

package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// dial carries a host's connection to a port in the container.
func (d *daemon) dial(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	port := req.Port
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		// A server told to listen on "localhost" may have picked IPv6.
		if conn, _ = net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv6loopback, Port: port}); conn == nil {
			return nil, fmt.Errorf("nothing in the sandbox accepts connections on port %d (%w); start the server first", port, errors.Unwrap(err))
		}
	}
	s.SendMessage(wire.Reply{})
	s.Pipe().Splice(conn)
	return nil, nil
}

// mostCarried leaves a few streams for look-ups, which would otherwise time out
// behind the connections that wait.
const mostCarried = wire.MaxGuestStreams - 6

// A gateway takes the container's connections to a host, which judges them.
type gateway struct {
	*daemon
	carried   chan struct{} // has an entry for each connection under way
	searching *sync.Mutex
}

// serveEgress starts the proxy port and DNS.
func (d *daemon) serveEgress() error {
	g := gateway{d, make(chan struct{}, mostCarried), new(sync.Mutex)}
	if _, err := g.open(netip.MustParseAddrPort(wire.ProxyAddr), wire.Request{Op: wire.OpProxy}); err != nil {
		return err
	}
	dns, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 53})
	if err != nil {
		d.notify("programs that ignore HTTPS_PROXY cannot look up names here: %v", err)
	} else {
		go g.serveDNS(dns)
	}
	return writeTrust(d.settings.Trust, nil)
}

// open carries each connection to addr as req. Past mostCarried they wait in
// the kernel's queue, where they cost the daemon no memory or descriptors.
func (g gateway) open(addr netip.AddrPort, req wire.Request) (io.Closer, error) {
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
	go acceptAll(accept, func(conn *net.TCPConn) {
		defer func() { <-g.carried }()
		g.carry(conn, req)
	})
	return l, nil
}

func (g gateway) carry(conn *net.TCPConn, req wire.Request) {
	s, err := g.askHost(req, conn)
	if err != nil {
		g.notify("a program could not reach the network while no hutch process was attached to the sandbox")
		turnAway(conn, req.Op == wire.OpProxy || req.Port == 80)
		return
	}
	pipe := s.Pipe()
	pipe.Other = func(kind wire.Kind, text []byte) {
		if kind != wire.Notice {
			return
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		for e := range g.running {
			e.notices = addNotice(e.notices, string(text))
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

// writeTrust writes the bundle, unless it holds trust already: the public
// roots, the image's own, and the ones that the host adds.
func writeTrust(trust, was []byte) error {
	if _, err := os.Stat(wire.Bundle); err == nil && bytes.Equal(trust, was) {
		return nil
	}
	var bundle []byte
	seen := map[string]bool{}
	add := func(pem []byte) {
		for _, block := range bytes.SplitAfter(pem, []byte("-----END CERTIFICATE-----")) {
			if i := bytes.Index(block, []byte("-----BEGIN CERTIFICATE-----")); i >= 0 && !seen[string(block[i:])] {
				seen[string(block[i:])] = true
				bundle = append(append(bundle, block[i:]...), '\n')
			}
		}
	}
	add(trust)
	for _, path := range []string{wire.Roots, "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"} {
		pem, _ := os.ReadFile(path)
		add(pem)
	}
	// apt and wget take a file of roots only from their settings.
	wgetrc, _ := os.ReadFile("/etc/wgetrc")
	return errors.Join(
		replaceFile(wire.Bundle, bundle),
		replaceFile(wire.AptConf, fmt.Appendf(nil, "Acquire::https::CAInfo %q;\n", wire.Bundle)),
		replaceFile(wire.RunDir+"/wgetrc", fmt.Appendf(wgetrc, "\nca_certificate = %s\n", wire.Bundle)),
	)
}

// replaceFile leaves the old content unless all of the new has been written.
func replaceFile(path string, content []byte) error {
	if err := os.WriteFile(path+".new", content, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
