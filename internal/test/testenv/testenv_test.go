package testenv_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestEngines(t *testing.T) {
	for _, e := range testenv.Engines(t) {
		t.Run(e.Name, func(t *testing.T) {
			t.Parallel()
			run := []string{"run", "--rm", "--network", "none"}
			if e.Runtime != "" {
				run = append(run, "--runtime", e.Runtime)
			}
			dir := testenv.TempDir(t)
			image := e.Derive(t, testenv.Busybox, "ENV WORD=a-word", `ENTRYPOINT ["sh", "-c"]`)
			e.CLI(t, append(run, "--volume", dir+":/dir", image, "echo $WORD >/dir/file")...)
			if got, err := os.ReadFile(filepath.Join(dir, "file")); string(got) != "a-word\n" {
				t.Errorf("the derived image wrote %q, %v", got, err)
			}
		})
	}
}

func TestListen(t *testing.T) {
	for _, e := range testenv.Engines(t) {
		if e.Runtime != "" {
			continue // The same engine as Docker.
		}
		t.Run(e.Name, func(t *testing.T) {
			t.Parallel()
			ln := e.Listen(t)
			go http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "hello") }))
			got := e.CLI(t, "run", "--rm", "--network", "host", testenv.Busybox, "wget", "-qO-", "http://"+ln.Addr().String())
			if got != "hello" {
				t.Errorf("fetched %q", got)
			}
		})
	}
}

// The tests of s6 images prove nothing unless the image is as fussy as s6-overlay.
func TestS6Image(t *testing.T) {
	t.Parallel()
	e := testenv.Docker(t)
	for flag, want := range map[string]string{
		"--tmpfs=/run:exec":   "exit status 7",
		"--tmpfs=/run:noexec": "Permission denied",
		"--init":              "pid 1",
	} {
		_, err := e.TryCLI("run", "--rm", "--network", "none", flag, testenv.S6, "sh", "-c", "exit 7")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s: %v; want %q", flag, err, want)
		}
	}
	container := e.CLI(t, "run", "--detach", "--network", "none", testenv.S6, "sleep", "600")
	defer e.CLI(t, "rm", "--force", container)
	e.CLI(t, "exec", container, "sh", "-c", "until s6-svok /run/service/idle; do sleep 0.01; done")
	e.CLI(t, "kill", "--signal", "TERM", container)
	if got := e.CLI(t, "wait", container); got != "0" {
		t.Errorf("exit status after SIGTERM: %s", got)
	}
}

func TestPrivateEngineRestarts(t *testing.T) {
	t.Parallel()
	p := testenv.StartPrivate(t)
	container := p.CLI(t, "run", "--detach", "--init", testenv.Busybox, "sleep", "600")
	p.CLI(t, "exec", container, "sh", "-c", "echo kept >/file")
	p.Stop(t)
	if _, err := p.TryCLI("version"); err == nil {
		t.Fatal("the engine answers after Stop")
	}
	p.Start(t)
	p.CLI(t, "start", container)
	if got := p.CLI(t, "exec", container, "cat", "/file"); got != "kept" {
		t.Errorf("the file holds %q after a restart", got)
	}
}
