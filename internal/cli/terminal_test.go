package cli_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// A screen is a tmux window with a shell of the host's in it.
type screen struct{ *user }

func (s screen) tmux(args ...string) string {
	s.t.Helper()
	cmd := exec.Command("tmux", append([]string{"-u", "-f", "/dev/null", "-S", filepath.Join(s.dir, "tmux")}, args...)...)
	cmd.Dir, cmd.Env = s.dir, s.env
	o := finish(cmd)
	if o.code != 0 {
		s.t.Fatalf("tmux %q: %v", args, o)
	}
	return o.stdout
}

func (s screen) press(keys ...string) { s.tmux(append([]string{"send-keys"}, keys...)...) }

func (s screen) enter(line string) { s.press("-l", line+"\r") }

func (s screen) text() string { return s.tmux("capture-pane", "-p") }

func (s screen) await(text string) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !strings.Contains(s.text(), text); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("%q never came; the screen is\n%s", text, s.text())
		}
	}
}

func TestShellUnderTmux(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok("exec", "cd /tmp; export WHO=world; twice() { echo $1$1; }")
	s := screen{u.with("HUTCH=" + u.program)}
	s.tmux("new-session", "-d", "-x", "100", "-y", "30", `before=$(stty -g); "$HUTCH" shell; echo "status $?"; [ "$before" = "$(stty -g)" ] && echo "modes restored"; read line`)
	defer s.tmux("kill-server")

	s.await("/tmp#")
	s.enter(`echo "$WHO $(twice ab) $(stty size)"`)
	s.await("world abab 30 100")

	// A full-screen program draws itself again at the new size.
	s.enter("nano note")
	s.await("GNU nano")
	s.press("-l", "typed in nano")
	s.await("typed in nano") // nano drops a key that it reads as the size changes
	s.tmux("resize-window", "-x", "80", "-y", "40")
	testenv.Eventually(s.t, "nano's help on the new last line", func() bool {
		lines := strings.Split(s.text(), "\n")
		return len(lines) >= 40 && strings.Contains(lines[39], "Exit")
	})
	s.press("C-o")
	s.await("Write")
	s.press("Enter")
	s.await("Wrote 1 line")
	s.press("C-x")
	s.await("world abab")
	s.enter(`echo "$(cat note) $(stty size)"`)
	s.await("typed in nano 40 80")

	// Ctrl-C ends the program, and neither the shell nor hutch.
	s.enter("sleep 600")
	u.ok("exec", "until pgrep -fx 'sleep 600'; do sleep 0.05; done")
	s.press("C-c")
	s.await("^C")
	s.enter(`echo "ended with $?"`)
	s.await("ended with 130")

	s.enter("exit 7")
	s.await("status 7")
	s.await("modes restored")
}
