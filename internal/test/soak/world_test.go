package soak

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// A world has an engine and a disk of its own, so its faults touch nothing else.
type world struct {
	t       *testing.T
	engine  *testenv.Private
	cfg     hutch.Config // its Home is the small disk
	names   []string
	binary  string
	env     []string // for the binary
	ledger  string   // a directory on another disk, at /ledger in every sandbox
	echo    string   // the host and port of a server that the proxy allows
	book    book
	clients []*client
	server  server

	epoch          atomic.Int64 // odd while a fault is being dealt
	lastFault      atomic.Value
	engineRestarts atomic.Int64 // counts both the stop and the start
	failures       atomic.Int64 // of calls that no fault excuses
}

func newWorld(t *testing.T) *world {
	testenv.SkipIfShort(t, "an engine and root")
	// The engine has its own mount namespace, and sees what is mounted before it starts.
	disk, ledger := smallDisk(t), testenv.TempDir(t)
	w := &world{t: t, ledger: ledger, binary: testbox.Binary(t)}
	w.lastFault.Store("no fault")
	image := testenv.Busybox // which is much quicker to load
	if *duration > 0 {
		image = testenv.Debian
	}
	w.engine = testenv.StartPrivate(t, image)
	w.cfg = testbox.Config(t, w.engine.Engine)
	w.cfg.Home, w.cfg.Image, w.cfg.Volumes = disk, image, []string{ledger + ":/ledger"}
	w.env = append(testbox.Env(t, w.cfg), "XDG_RUNTIME_DIR="+testenv.TempDir(t))
	t.Cleanup(func() { kill(w.processes("")) })

	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		io.WriteString(w, r.URL.Path[1:]+"\n")
	}))
	t.Cleanup(echo.Close)
	w.echo = strings.Replace(echo.Listener.Addr().String(), "127.0.0.1", "echo.test", 1)
	t.Setenv("NO_PROXY", "*")
	for i := range max(*sandboxes, 2) {
		name, cfg := fmt.Sprint("plain-", i), w.cfg
		if i%2 == 1 {
			name, cfg.Network = fmt.Sprint("proxied-", i), hutch.NetworkProxy
			cfg.Egress = hutch.Egress{Allow: []string{w.echo}, Hosts: map[string]string{"echo.test": "127.0.0.1"}, AllowPrivate: []string{"127.0.0.1"}}
		}
		cfg.Name, w.names = name, append(w.names, name)
		testbox.Open(t, cfg).Close()
	}
	return w
}

// smallDisk mounts a file system that can be filled.
func smallDisk(t *testing.T) string {
	asRoot := func(argv ...string) {
		if os.Geteuid() != 0 {
			argv = append([]string{"sudo", "-n"}, argv...)
		}
		if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%q: %v: %s", argv, err, out)
		}
	}
	dir := filepath.Join(testenv.TempDir(t), "disk")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	asRoot("mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=64m,mode=700,uid=%d,gid=%d", os.Getuid(), os.Getgid()), "hutch-soak", dir)
	t.Cleanup(func() { asRoot("umount", "--lazy", dir) })
	return dir
}

// named finds a sandbox, and states none of its settings.
func (w *world) named(name string) hutch.Config {
	return hutch.Config{Name: name, Endpoint: w.cfg.Endpoint, Home: w.cfg.Home, Guest: w.cfg.Guest}
}

func (w *world) container(name string) string {
	info, err := hutch.Inspect(w.t.Context(), w.named(name))
	if err != nil {
		w.t.Fatal(err)
	}
	return info.Container
}

func (w *world) hutch(args ...string) *exec.Cmd {
	cmd := exec.Command(w.binary, args...)
	cmd.Env = append(os.Environ(), w.env...)
	return cmd
}

// eventually polls until there is no problem.
func (w *world) eventually(problem func() error) {
	w.t.Helper()
	deadline := time.Now().Add(patience)
	for err := problem(); err != nil; err = problem() {
		if time.Now().After(deadline) {
			var stacks strings.Builder
			pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			w.t.Fatalf("after %s: %v\n%s", w.lastFault.Load(), err, &stacks)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func wantNone[T comparable](what string, got T) error {
	var none T
	if got != none {
		return fmt.Errorf("%s: %v", what, got)
	}
	return nil
}
