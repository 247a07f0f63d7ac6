package e2e

import (
	"context"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// A world is one sandbox, with its container on an engine.
type world struct {
	*hutch.Sandbox
	engine    testenv.Engine
	container string
}

func eachEngine(t *testing.T, test func(*testing.T, testenv.Engine)) {
	if testing.Short() {
		t.Skip("needs an engine")
	}
	t.Parallel()
	for _, e := range testenv.Engines(t) {
		t.Run(e.Name, func(t *testing.T) { test(t, e) })
	}
}

func open(t *testing.T, e testenv.Engine, vary func(*hutch.Config)) world {
	t.Helper()
	cfg := testbox.Config(t, e)
	cfg.Name, cfg.Network = "guest", hutch.NetworkNone
	if vary != nil {
		vary(&cfg)
	}
	box := testbox.Open(t, cfg)
	info, err := hutch.Inspect(t.Context(), cfg)
	must(t, err)
	return world{box, e, info.Container}
}

// shell runs a script through the engine, so that it runs during a freeze too.
func (w world) shell(t *testing.T, script string) string {
	t.Helper()
	return w.engine.CLI(t, "exec", w.container, "sh", "-c", script)
}

// A host is a connection to the guest, through a client of the engine.
type host struct {
	*wire.Conn
	client *os.Process
}

func (w world) connect(t *testing.T) host {
	t.Helper()
	cmd := exec.Command("docker", "exec", "-i", "-u", "0:0", w.container, wire.Program, "connect")
	cmd.Env = append(os.Environ(), "DOCKER_HOST="+w.engine.Endpoint, "DOCKER_CONTEXT=")
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	t.Cleanup(func() {
		cmd.Process.Kill()
		cmd.Wait()
	})
	_, err := io.ReadFull(out, make([]byte, len(wire.Greeting)))
	must(t, err)
	pipe := struct {
		io.Reader
		io.WriteCloser
	}{out, in}
	return host{wire.NewConn(pipe, wire.Host, func(*wire.Stream) {}), cmd.Process}
}

// send opens an exchange, which fails if it outlasts the test's patience.
func (h host) send(t *testing.T, req wire.Request) *wire.Stream {
	t.Helper()
	s, err := h.OpenContext(context.Background(), req)
	must(t, err)
	s.Pipe().SetDeadline(time.Now().Add(time.Minute))
	t.Cleanup(func() { s.Close() })
	return s
}

// call opens an exchange, and waits for its first reply.
func (h host) call(t *testing.T, req wire.Request) *wire.Stream {
	t.Helper()
	s := h.send(t, req)
	if _, err := s.RecvReply(nil); err != nil {
		t.Fatalf("%s: %v", req.Op, err)
	}
	return s
}

func (h host) freeze(t *testing.T) *wire.Stream {
	t.Helper()
	return h.call(t, wire.Request{Op: wire.OpFreeze})
}

// finish sends End, and waits for the closing reply.
func finish(t *testing.T, s *wire.Stream) {
	t.Helper()
	must(t, s.Send(wire.End, nil))
	_, err := s.RecvReply(nil)
	must(t, err)
}

func (h host) read(t *testing.T, path string) string {
	t.Helper()
	content, err := io.ReadAll(h.call(t, wire.Request{Op: wire.OpRead, Path: wire.Text(path)}).Pipe())
	must(t, err)
	return string(content)
}

// until waits for a script to succeed.
func (w world) until(t *testing.T, script string) {
	t.Helper()
	testbox.Output(t, w, "for i in $(seq 600); do { "+script+"; } && exit; sleep 0.05; done; exit 1")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
