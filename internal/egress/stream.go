package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/audit"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

const (
	// headStart is how long a client has to speak before the server is dialled
	// in case it speaks first.
	headStart = 50 * time.Millisecond
	// refusalWait is how long a refused client has to show what it speaks, and
	// then to ask for the explanation.
	refusalWait = 2 * time.Second
)

// connect serves a CONNECT request, which has been read from conn.
func (s *session) connect(conn net.Conn, t policy.Target) {
	v, d, refused := s.decideConnection(t)
	var up net.Conn
	// Dialling first lets a failure be the answer to the CONNECT. HTTP requests
	// are checked one by one, and make their own connections.
	if refused == nil && v.tunnels(t, d) && t.Port != 80 {
		var err error
		if up, err = v.route.dial(s.ctx, "https", t); err != nil {
			refused = explain(t, err)
		}
	}
	if refused != nil {
		s.report(entryFor(t, "tcp"), refused).writeTo(conn, http.MethodConnect)
		return
	}
	io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	s.stream(s.startSniffing(conn), v, t, d, up)
}

// direct serves a connection as if its CONNECT had been answered.
func (s *session) direct(conn net.Conn, t policy.Target) {
	if v, d, refused := s.decideConnection(t); refused != nil {
		s.refuseStream(s.startSniffing(conn), entryFor(t, "tcp"), refused)
	} else {
		s.stream(s.startSniffing(conn), v, t, d, nil)
	}
}

// stream serves a connection that d lets go on, according to what the client
// speaks. up is the upstream connection, if one has been made.
func (s *session) stream(o *sniffedConn, v *view, t policy.Target, d policy.Decision, up net.Conn) {
	hangUp := func() {
		if up != nil {
			up.Close()
		}
	}
	defer hangUp()
	anyProtocol := d.Rule.Port != 0 && v.tunnels(t, d)
	var dialErr error
	if anyProtocol && up == nil && !o.within(headStart) {
		up, dialErr = v.route.dial(s.ctx, "https", t)
		if dialErr != nil && !o.within(refusalWait) {
			s.report(entryFor(t, "tcp"), explain(t, dialErr))
			return
		}
	}
	if anyProtocol && up != nil {
		greeting := &replayConn{Conn: up, ready: make(chan struct{})}
		s.tasks.spawn(func() {
			defer close(greeting.ready)
			greeting.more()
		})
		up = greeting
		select {
		case <-o.ready:
		case <-greeting.ready: // neither TLS nor HTTP
			s.tunnel(o, up, entryFor(t, "tcp"), d)
			return
		}
	}
	<-o.ready

	// The client may have waited, and the rules changed meanwhile.
	v = s.view()
	d, refused := v.checkConnection(t)
	var err error
	entry := entryFor(t, "tcp")
	switch {
	case o.protocol == silent && !anyProtocol:
		return
	case o.protocol == plainHTTP:
		hangUp()
		s.serveHTTP(o, s.pinnedRequest("http", t))
		return
	case refused != nil:
		err = refused
	case o.protocol != overTLS:
		if d.Rule.Port == 0 || !v.tunnels(t, d) {
			err = v.notWeb(t, d)
		} else if o.protocol == brokenTLS {
			err = deny(t, "its TLS hello cannot be read", "")
		}
	case o.sni != "" && !sameHost(o.sni, t.Host):
		entry.Protocol, err = "tls", mismatch(t, "TLS server name", o.sni)
	case d.Verdict == policy.Inspect && v.ca == nil:
		err = deny(t, d.Reason()+", which hutch cannot see without its CA", "The user can run hutch egress rotate --ca on the host.")
	case !v.tunnels(t, d):
		hangUp()
		s.intercept(o, v, t)
		return
	default:
		entry.Protocol = "tls"
	}
	if err == nil && up == nil {
		err = dialErr
		if err == nil {
			up, err = v.route.dial(s.ctx, "https", t)
		}
	}
	if err != nil {
		hangUp()
		s.refuseStream(o, entry, explain(t, err))
		return
	}
	s.tunnel(o, up, entry, d)
}

func sameHost(name, host string) bool {
	name, err := policy.Normalize(name)
	return err == nil && name == host
}

// tunnel carries what hutch cannot look into, so any deny rule for its target ends it.
func (s *session) tunnel(guest, up net.Conn, entry audit.Entry, d policy.Decision) {
	t := policy.Target{Host: entry.Host, Port: entry.Port}
	entry.Reason = d.Reason()
	s.view().allowed(entry)
	defer s.endWhen(func(v *view) bool { return v.policy.Restricts(t) }, func() { up.Close(); guest.Close() })()
	s.relay(guest, up)
}

// intercept ends the client's TLS here and serves the requests inside it.
func (s *session) intercept(o *sniffedConn, v *view, t policy.Target) {
	conn, err := handshake(s.ctx, o, v.ca, t.Host, "h2", "http/1.1", "http/1.0")
	if err != nil {
		if s.ctx.Err() == nil && !errors.Is(err, io.EOF) {
			s.report(entryFor(t, "tls"), untrusted(t))
		}
		return
	}
	s.serveHTTP(conn, s.pinnedRequest("https", t))
}

func handshake(ctx context.Context, conn net.Conn, ca *authority, host string, protocols ...string) (*tls.Conn, error) {
	server := tls.Server(conn, &tls.Config{
		GetCertificate:              func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return ca.leaf(host) },
		NextProtos:                  protocols,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true, // the link is local
	})
	return server, server.HandshakeContext(ctx)
}

// refuseStream refuses a connection that has no CONNECT left to answer. If the
// client speaks HTTP, in TLS or not, it is told why.
func (s *session) refuseStream(o *sniffedConn, entry audit.Entry, r *refusal) {
	s.report(entry, r)
	if !o.within(refusalWait) {
		return
	}
	defer time.AfterFunc(5*refusalWait, func() { o.Close() }).Stop()
	answer := func(w http.ResponseWriter, req *http.Request) { r.respond(w, req) }
	if o.protocol == plainHTTP {
		s.serveHTTP(o, answer)
	} else if ca := s.view().ca; o.protocol == overTLS && ca != nil {
		host, err := policy.Normalize(o.sni)
		if err != nil {
			host = entry.Host
		}
		// HTTP/1.1 first: only it has a reason in the status line.
		if conn, err := handshake(s.ctx, o, ca, host, "http/1.1", "http/1.0", "h2"); err == nil {
			s.serveHTTP(conn, answer)
		}
	}
}
