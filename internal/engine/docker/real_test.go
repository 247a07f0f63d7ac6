package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

const busybox = testenv.Busybox

func TestMain(m *testing.M) {
	if os.Getenv("HUTCH_TEST_FACTS") == "" {
		dir, _ := os.MkdirTemp("", "hutch-facts-")
		defer os.RemoveAll(dir)
		os.Setenv("HUTCH_TEST_FACTS", dir)
	}
	m.Run()
}

// A rig is a real engine, and the test that is using it.
type rig struct {
	*testing.T
	*Engine
	ctx   context.Context
	facts engine.Facts
	env   testenv.Engine
}

// onEach runs a test on every engine under test.
func onEach(t *testing.T, test func(rig)) {
	t.Parallel()
	for _, env := range testenv.Engines(t) {
		if env.Runtime == "" { // gVisor is on the same engine as Docker
			t.Run(env.Name, func(t *testing.T) {
				t.Parallel()
				test(newRig(t, env))
			})
		}
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func newRig(t *testing.T, env testenv.Engine) rig {
	ctx := bounded(t)
	// Podman is slow to give its facts, so the tests share them.
	e, err := Dial(ctx, Options{Endpoint: env.Endpoint, CacheDir: os.Getenv("HUTCH_TEST_FACTS")})
	check(t, err)
	t.Cleanup(func() { e.CloseIdle() })
	facts, err := e.Facts(ctx)
	check(t, err)
	if facts.Rootless != env.Rootless || (facts.Name == "Podman") != env.Podman {
		t.Fatalf("%s says %+v", env.Name, facts)
	}
	return rig{t, e, ctx, facts, env}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got the error %v, want one with %q", err, phrase)
		}
	}
}

func (r rig) ok(err error) {
	r.Helper()
	check(r, err)
}

func (r rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Errorf("got the error %v, want %q", err, want)
	}
}

func unique() string { return "hutch-test-" + strings.ToLower(rand.Text()[:12]) }

// sleeper is a container that waits, and ends promptly on SIGTERM.
func sleeper() engine.Spec {
	return engine.Spec{Name: unique(), Image: busybox, Network: "none", Entrypoint: []string{"sh", "-c"}, Cmd: []string{"trap exit TERM; sleep 600 & wait"}}
}

func (r rig) create(spec engine.Spec) string {
	r.Helper()
	id, err := r.Create(r.ctx, spec)
	r.ok(err)
	r.Cleanup(func() { r.ok(r.Remove(context.Background(), id, true)) })
	return id
}

func (r rig) start(spec engine.Spec) string {
	r.Helper()
	id := r.create(spec)
	r.ok(r.Start(r.ctx, id))
	return id
}

func (r rig) find(id string) *engine.Container {
	r.Helper()
	c, err := r.Find(r.ctx, id)
	r.ok(err)
	return c
}

func (r rig) run(id, user string, argv ...string) (string, error) {
	stream, err := r.Connect(r.ctx, id, user, argv)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	defer context.AfterFunc(r.ctx, func() { stream.Close() })()
	out, err := io.ReadAll(stream)
	return string(out), err
}

// sh returns what a script prints.
func (r rig) sh(id, script string) string {
	r.Helper()
	out, err := r.run(id, "", "sh", "-c", "exec 2>&1\n"+script)
	r.ok(err)
	return strings.TrimSpace(out)
}

func (r rig) expect(id, script, want string) {
	r.Helper()
	if got := r.sh(id, script); got != want {
		r.Errorf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
	}
}

func (r rig) await(what string, done func() bool) {
	r.Helper()
	for !done() {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-r.ctx.Done():
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

type file struct {
	name string
	mode int64
	data string
}

func archive(files ...file) *bytes.Buffer {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, f := range files {
		w.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data))})
		io.WriteString(w, f.data)
	}
	w.Close()
	return &b
}
