package upgrade

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// A build is one version of the hutch command, with its own guest.
type build struct {
	binary string
	guest  string // the SHA-256 of its guest, in hex
	env    []string
}

const guestFile = "guest-linux-" + runtime.GOARCH

// builds returns the last release and this source, both set to use cfg's engine and
// state directory.
func builds(t *testing.T, cfg hutch.Config) (released, current build) {
	env := append(os.Environ(), "DOCKER_HOST="+cfg.Endpoint, "HUTCH_HOME="+cfg.Home,
		"XDG_RUNTIME_DIR="+testenv.TempDir(t), "NO_PROXY=*")
	newBuild := func(binary, guests string) build {
		guest, err := os.ReadFile(filepath.Join(guests, guestFile))
		must(t, err)
		return build{binary, fmt.Sprintf("%x", sha256.Sum256(guest)), env}.with("HUTCH_GUEST=" + guests)
	}
	guests := t.TempDir()
	guest, err := cfg.Guest(runtime.GOARCH)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(guests, guestFile), guest, 0o755))
	dir := buildRelease(t)
	return newBuild(filepath.Join(dir, "hutch"), dir), newBuild(testbox.Binary(t), guests)
}

var (
	building   sync.Mutex
	releaseDir string // set once the release has been built
)

// buildRelease returns a directory with the last release's command and guest. They
// stay beside its source, so that go build finds them up to date the next time.
func buildRelease(t *testing.T) string {
	building.Lock()
	defer building.Unlock()
	if releaseDir != "" {
		return releaseDir
	}
	source := output(t, exec.Command("../../../scripts/last-release"))
	dir := filepath.Dir(source)
	lock := flock.New(filepath.Join(dir, "lock"))
	must(t, lock.Lock())
	defer lock.Close()
	command := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "hutch"), "./cmd/hutch")
	guest := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-o", filepath.Join(dir, guestFile), "./internal/guest/cmd")
	command.Dir, guest.Dir, guest.Env = source, source, append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	output(t, command)
	output(t, guest)
	releaseDir = dir
	return dir
}

func (b build) with(env ...string) build {
	b.env = slices.Concat(b.env, env)
	return b
}

func (b build) command(args ...string) *exec.Cmd {
	cmd := exec.Command(b.binary, args...)
	cmd.Env = b.env
	return cmd
}

// run runs a subcommand that must succeed, and returns its output.
func (b build) run(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, b.command(args...))
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", cmd.Args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func contains(t *testing.T, what, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, got)
		}
	}
}

// A machine is one user's engine and state directory, and the two builds.
type machine struct {
	engine            testenv.Engine
	cfg               hutch.Config
	released, current build
}

func newMachine(t *testing.T) *machine {
	t.Parallel()
	m := &machine{engine: testenv.Docker(t)}
	m.cfg = testbox.Config(t, m.engine)
	m.released, m.current = builds(t, m.cfg)
	return m
}

// named finds a sandbox, and states none of its settings.
func (m *machine) named(name string) hutch.Config {
	return hutch.Config{Name: name, Endpoint: m.cfg.Endpoint, Home: m.cfg.Home, Guest: m.cfg.Guest}
}

// container asks a build which container a sandbox has.
func (b build) container(t *testing.T, name string) string {
	t.Helper()
	var infos []struct{ Name, Container string }
	must(t, json.Unmarshal([]byte(b.run(t, "ls", "--json")), &infos))
	for _, info := range infos {
		if info.Name == name {
			return info.Container
		}
	}
	t.Fatalf("%s does not list the sandbox %s", b.binary, name)
	return ""
}

// started is when a container last started, and so when its guest did.
func (m *machine) started(t *testing.T, container string) string {
	t.Helper()
	return m.engine.CLI(t, "inspect", "--format", "{{.State.StartedAt}}", container)
}

// guestIn is the SHA-256 of the guest program that a container has.
func (m *machine) guestIn(t *testing.T, container string) string {
	t.Helper()
	sum, _, _ := strings.Cut(m.engine.CLI(t, "exec", container, "sha256sum", wire.Program), " ")
	return sum
}
