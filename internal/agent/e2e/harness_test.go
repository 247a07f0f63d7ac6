package e2e_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// patience bounds every wait. No test depends on it.
const patience = testenv.Patience

// sharedCache returns the value of XDG_CACHE_HOME under which the agents are kept between runs.
func sharedCache(t *testing.T) string {
	dir := os.Getenv("HUTCH_TEST_AGENTS")
	if dir == "" {
		t.Skip("make test-agents runs this test")
	}
	return dir
}

// A user has a home, a repository, and a config that gives the providers' names to a mock.
type user struct {
	t          *testing.T
	model      *model
	home, repo string
	state      string // hutch's config and data directory
	env        []string
}

// The script records what the agent's processes hold, for a search after they have ended.
const editScript = `cat /proc/[0-9]*/environ > /tmp/environs 2>/dev/null; echo edited >> notes.txt`

func newUser(t *testing.T, env ...string) *user {
	cache := sharedCache(t)
	for _, i := range must(net.Interfaces()) {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			t.Fatalf("the network %s could lead to a real provider; make test-agents runs this test with loopback alone", i.Name)
		}
	}
	t.Parallel()
	engine, dir := testenv.Docker(t), testenv.TempDir(t)
	u := &user{t: t, model: newModel(t, editScript), home: dir + "/home", repo: dir + "/shop", state: dir + "/hutch"}
	cfg := testbox.Config(t, engine)
	cfg.Home, cfg.DropUnapplied = u.state, true
	testbox.CleanUp(t, cfg)
	u.env = slices.Concat(testbox.Env(t, cfg), npmSettings(), []string{
		"HUTCH_HOME=", "XDG_CONFIG_HOME=" + dir, "XDG_DATA_HOME=" + dir, "XDG_CACHE_HOME=" + cache, "XDG_RUNTIME_DIR=" + dir,
		"HOME=" + u.home, "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "HUTCH=" + testbox.Binary(t),
	}, env)

	u.configure(object{})
	write(u.home+"/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
	write(u.repo+"/notes.txt", "first\n")
	u.shell("git init -q && git add . && git commit -qm first")
	return u
}

// configure writes the user's config: some egress settings, and those that lead to the mock.
func (u *user) configure(egress object) {
	hosts := object{}
	for _, name := range modelHosts {
		hosts[name] = u.model.address
	}
	egress["hosts"], egress["allow_private"], egress["upstream_ca"] = hosts, []string{u.model.address}, u.state+"/roots.pem"
	write(u.state+"/roots.pem", string(u.model.roots))
	write(u.state+"/config.yaml", encode(object{"egress": egress}))
}

// npmSettings are those that the agents were fetched with, which their place in the cache depends on.
func npmSettings() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !strings.HasPrefix(strings.ToLower(entry), "npm_config_") })
	file := cmp.Or(os.Getenv("NPM_CONFIG_USERCONFIG"), os.Getenv("npm_config_userconfig"), must(os.UserHomeDir())+"/.npmrc")
	return append(env, "NPM_CONFIG_USERCONFIG="+file)
}

type outcome struct {
	err            error
	stdout, stderr string
}

func (o outcome) String() string {
	return fmt.Sprintf("%v\nstdout: %.4000s\nstderr: %.4000s", o.err, o.stdout, o.stderr)
}

// try runs a script in the repository. $HUTCH is the program.
func (u *user) try(script string, args ...string) outcome {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = u.repo, u.env, &stdout, &stderr, time.Second
	return outcome{cmd.Run(), stdout.String(), stderr.String()}
}

func (u *user) shell(script string, args ...string) outcome {
	u.t.Helper()
	o := u.try(script, args...)
	if o.err != nil {
		u.t.Fatalf("%s %q: %v\nthe proxy's log:\n%s", script, args, o, u.try(`"$HUTCH" egress log`).stdout)
	}
	return o
}

func (u *user) hutch(args ...string) outcome {
	u.t.Helper()
	return u.shell(`exec "$HUTCH" "$@"`, args...)
}

func (u *user) wantNotes(want string) {
	u.t.Helper()
	if got := string(must(os.ReadFile(u.repo + "/notes.txt"))); got != want {
		u.t.Errorf("the user's notes.txt is %q, want %q", got, want)
	}
}

// A screen is a tmux server of the user's.
type screen struct{ *user }

func (s screen) tmux(args ...string) string {
	s.t.Helper()
	return s.shell(`exec tmux -u -f /dev/null -S "$XDG_RUNTIME_DIR/tmux" "$@"`, args...).stdout
}

// open starts a terminal that runs a script, and then shows its status.
func (s screen) open(script string) {
	s.tmux("start-server", ";", "set", "-g", "exit-empty", "off", ";", "new-session", "-d", "-x", "120", "-y", "40", script+`; echo "status $?"; exec cat`)
	s.t.Cleanup(func() { s.try(`tmux -S "$XDG_RUNTIME_DIR/tmux" kill-server`) })
}

func (s screen) text() string { return s.tmux("capture-pane", "-p", "-J") }

func (s screen) await(text string) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		shown := s.text()
		if strings.Contains(shown, text) {
			return
		} else if time.Now().After(deadline) || strings.Contains(shown, "\nstatus ") {
			s.t.Fatalf("%q never came; the screen is\n%s", text, shown)
		}
	}
}

// enter types a line, waits for it to show, and presses Enter until it is taken. Agents
// ignore an Enter that comes while they start, and take one soon after text for part of a paste.
func (s screen) enter(line string, taken func() bool) {
	s.t.Helper()
	s.tmux("send-keys", "-l", line)
	s.await(line)
	for deadline := time.Now().Add(patience); ; s.tmux("send-keys", "Enter") {
		if time.Sleep(time.Second); taken() {
			return
		} else if time.Now().After(deadline) {
			s.t.Fatalf("%q was never taken; the screen is\n%s", line, s.text())
		}
	}
}

func write(path, content string) {
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, []byte(content), 0o644))
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
