package link

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// The guests here are stand-ins, since the real one does not misbehave.

// bare returns a link, and the far end of its pipe just after the greeting.
func bare(t *testing.T) (*Link, net.Conn) {
	near, far := net.Pipe()
	go io.WriteString(far, wire.Greeting)
	l, err := over(t.Context(), near, false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l, far
}

func standIn(t *testing.T, handle func(*wire.Stream)) (*Link, *wire.Conn) {
	l, far := bare(t)
	guest := wire.NewConn(far, wire.Guest, handle)
	t.Cleanup(func() { guest.Close() })
	return l, guest
}

func TestGreeting(t *testing.T) {
	for sent, want := range map[string]string{
		"":                              wire.ErrLost.Error(),
		"hutch":                         "hutch",
		"hutch guest 2\n":               "hutch guest 2",
		"exec failed: \x1b[2Jno file\n": "exec failed: \uFFFD[2Jno file",
		strings.Repeat("x", 1<<20):      strings.Repeat("x", 1024),
	} {
		near, far := net.Pipe()
		go func() { io.WriteString(far, sent); far.Close() }()
		if _, err := over(t.Context(), near, false); err == nil || err.Error() != want {
			t.Errorf("%.40q gave %.80v", sent, err)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := over(ctx, near, false); err != context.DeadlineExceeded {
			t.Errorf("silence gave %v", err)
		}
	})
}

// ask makes a request of the host, and returns all that comes back.
func ask(t *testing.T, guest *wire.Conn, req wire.Request, data string) string {
	s, err := guest.Open(req)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	io.WriteString(s.Pipe(), data)
	var got strings.Builder
	for {
		kind, p, err := s.Recv()
		if got.Write(p); err != nil || kind == wire.End {
			return got.String()
		}
	}
}

func TestGuestGetsOnlyWhatIsGranted(t *testing.T) {
	var reached atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "served") }))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			reached.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	port := server.Listener.Addr().(*net.TCPAddr).Port
	get := func(host string) string {
		return fmt.Sprintf("GET http://%s:%d/ HTTP/1.1\r\nHost: %[1]s:%[2]d\r\nConnection: close\r\n\r\n", host, port)
	}
	hostsOwn := []wire.Request{
		{Op: wire.OpRun, Command: &wire.Command{Script: "true"}}, {Op: wire.OpRead, Path: "link.go"}, {Op: wire.OpList, Path: "."},
		{Op: wire.OpDial, Port: port}, {Op: wire.OpHello, Egress: true}, {Op: "later"}, {},
	}
	l, guest := standIn(t, nil)

	for _, req := range append(hostsOwn, wire.Request{Op: wire.OpProxy}, wire.Request{Op: wire.OpPorts}, wire.Request{Op: wire.OpDirect, Host: "127.0.0.1", Port: port}) {
		if got := ask(t, guest, req, get("127.0.0.1")); got != "" {
			t.Errorf("with no grant, %q got %q", req.Op, got)
		}
	}

	rules := egress.Rules{
		Allow: []string{fmt.Sprint("allowed.test:", port)}, AllowPrivate: []string{"127.0.0.1"},
		Hosts: map[string]string{"allowed.test": "127.0.0.1", "other.test": "127.0.0.1"},
	}
	grant, _, err := egress.Prepare(t.TempDir(), egress.Sandbox{ID: "test", Name: "test"}, rules, func(string) string { return "" })
	if err = errors.Join(err, l.Grant(grant)); err != nil {
		t.Fatal(err)
	}
	for _, req := range hostsOwn {
		if got := ask(t, guest, req, get("allowed.test")); !strings.HasPrefix(got, `{"error":{"code":"unsupported"`) {
			t.Errorf("%q got %q", req.Op, got)
		}
	}
	for _, host := range []string{"other.test", "127.0.0.1"} {
		for _, req := range []wire.Request{{Op: wire.OpProxy}, {Op: wire.OpDirect, Host: host, Port: port}} {
			if got := ask(t, guest, req, get(host)); !strings.Contains(got, host) || strings.Contains(got, "served") {
				t.Errorf("%s to %s got %q", req.Op, host, got)
			}
		}
	}
	if got := ask(t, guest, wire.Request{Op: wire.OpProxy, Job: strings.Repeat("x", wire.MaxGuestRequest)}, get("allowed.test")); got != "" {
		t.Errorf("a request over the limit got %q", got)
	}
	if n := reached.Load(); n > 0 {
		t.Errorf("the server was reached %d times", n)
	}
	if got := ask(t, guest, wire.Request{Op: wire.OpProxy}, get("allowed.test")); !strings.HasSuffix(got, "served") {
		t.Errorf("the allowed host gave %q", got)
	}

	// Close does not wait for requests that never come.
	for range wire.MaxGuestStreams / 2 {
		guest.Open(wire.Request{Op: wire.OpProxy})
	}
	if l.Close(); l.Alive() {
		t.Error("the link is alive after Close")
	}
}

func TestBadReplies(t *testing.T) {
	forever := func(kind wire.Kind) func(*wire.Stream) {
		return func(s *wire.Stream) {
			for s.Send(kind, make([]byte, wire.MaxFrame)) == nil {
				time.Sleep(time.Second)
			}
		}
	}
	for name, c := range map[string]struct {
		guest func(*wire.Stream)
		want  string
	}{
		"none":            {func(*wire.Stream) {}, wire.ErrReset.Error()},
		"silence":         {func(s *wire.Stream) { <-s.Gone() }, "deadline exceeded"},
		"endless data":    {forever(wire.Data), "deadline exceeded"},
		"endless message": {forever(wire.Part), "over the limit"},
		"not JSON":        {func(s *wire.Stream) { s.Send(wire.Message, []byte("\x1b[2J")) }, `invalid character '\x1b'`},
		"escapes":         {func(s *wire.Stream) { s.Fail(errors.New("a\x1b[2J")) }, "a\uFFFD[2J"},
		"death":           {func(s *wire.Stream) { s.Conn().HangUp() }, wire.ErrLost.Error()},
	} {
		synctest.Test(t, func(t *testing.T) {
			l, _ := standIn(t, c.guest)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if _, err := l.Call(ctx, wire.Request{Op: wire.OpPing}); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}

// TestDeafGuest has a guest that reads nothing, and so closes no stream either.
func TestDeafGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := bare(t)
		call := func(req wire.Request) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			rescue := time.AfterFunc(time.Hour, l.HangUp)
			if _, err := l.Call(ctx, req); !rescue.Stop() || err == nil {
				t.Fatalf("a call outlasted its context, and gave %v", err)
			}
		}
		call(wire.Request{Op: wire.OpStart, Command: &wire.Command{Script: wire.Text(make([]byte, 2<<20))}})
		for range 1100 {
			call(wire.Request{Op: wire.OpPing})
		}
	})
}

func TestUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ends := make(chan error, 1)
		l, _ := standIn(t, func(s *wire.Stream) {
			var req wire.Request
			if s.RecvMessage(&req, wire.MaxMessage, nil); req.Path == "refused" {
				s.Fail(errors.New("no room"))
				return
			}
			_, err := io.Copy(io.Discard, s.Pipe())
			ends <- err
		})
		upload := func(path wire.Text, r io.Reader) error {
			content := io.MultiReader(strings.NewReader(strings.Repeat("x", 3<<20)), r)
			_, err := l.Upload(t.Context(), wire.Request{Op: wire.OpWrite, Path: path}, CopyFrom(content))
			return err
		}
		if err := upload("refused", strings.NewReader("")); err == nil || err.Error() != "no room" {
			t.Errorf("a refusal gave %v", err)
		}
		if err, seen := upload("", iotest.ErrReader(io.ErrNoProgress)), <-ends; err != io.ErrNoProgress || seen != wire.ErrReset {
			t.Errorf("a failed read gave %v, and the guest saw %v", err, seen)
		}
		if err, seen := upload("", strings.NewReader("")), <-ends; err != wire.ErrReset || seen != nil {
			t.Errorf("with no reply, the upload gave %v, and the guest saw %v", err, seen)
		}
	})
}

// TestFlood sends 128 MiB on streams that are closed, unknown and the guest's own.
func TestFlood(t *testing.T) {
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		l, far := bare(t)
		frame := make([]byte, 9+wire.MaxFrame)
		frame[4] = byte(wire.Data)
		binary.BigEndian.PutUint32(frame[5:], wire.MaxFrame)
		before := heap()
		for id := range uint32(2048) {
			binary.BigEndian.PutUint32(frame, id)
			far.Write(frame)
			synctest.Wait()
		}
		if grown := heap() - before; grown > 4<<20 || !l.Alive() {
			t.Errorf("the heap grew by %d bytes, or the link ended", grown)
		}
	})
}
