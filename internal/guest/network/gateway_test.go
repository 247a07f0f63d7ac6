//go:build linux

package network

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A testGuest leads to a host that answers each connection with its own request.
type testGuest struct {
	conn    *wire.Conn
	notices chan string
}

func (g testGuest) OpenStream(req wire.Request, _ *net.TCPConn) (*wire.Stream, error) {
	return g.conn.Open(req)
}
func (g testGuest) Notify(text string)        { g.notices <- text }
func (g testGuest) NotifyRunning(text string) { g.notices <- "running: " + text }

func newGuest(t *testing.T, ports ...int) testGuest {
	ours, theirs := net.Pipe()
	host := wire.NewConn(theirs, wire.Host, func(s *wire.Stream) {
		var req wire.Request
		s.RecvMessage(&req, wire.MaxGuestRequest, nil)
		if req.Op == wire.OpPorts {
			s.SendMessage(wire.Reply{Ports: ports})
			return
		}
		s.Send(wire.Notice, []byte("seen"))
		fmt.Fprintf(s.Pipe(), "%s %s:%d", req.Op, req.Host, req.Port)
		s.Send(wire.End, nil)
	})
	t.Cleanup(func() { host.Close() })
	return testGuest{wire.NewConn(ours, wire.Guest, nil), make(chan string, 8)}
}

func fetch(t *testing.T, addr string) string {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(time.Minute))
	text, err := io.ReadAll(conn)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAProxyClientReachesTheHostOrLearnsWhyNot(t *testing.T) {
	guest := newGuest(t)
	l, err := NewGateway(guest).ListenProxy(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if got := fetch(t, l.Addr().String()); got != "proxy :0" || <-guest.notices != "running: seen" {
		t.Errorf("with a host it got %q", got)
	}
	guest.conn.HangUp()
	if got := fetch(t, l.Addr().String()); !strings.HasPrefix(got, "HTTP/1.1 503") || !strings.Contains(<-guest.notices, "attached") {
		t.Errorf("with no host it got %q", got)
	}
}

func TestEachNameHasAnAddressThatLeadsToIt(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0") // which keeps the port from other tests
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	port := l.Addr().(*net.TCPAddr).Port
	g := NewGateway(newGuest(t, port))
	for _, name := range []string{"a.test", "b.test"} {
		addr := g.addressOf(name)
		defer g.names.findLocked(name).listeners[port].Close()
		if got := fetch(t, fmt.Sprint(addr, ":", port)); got != fmt.Sprint("direct ", name, ":", port) {
			t.Errorf("%s led to %q", name, got)
		}
	}
}
