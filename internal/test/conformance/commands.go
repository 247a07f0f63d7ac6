package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

const bulk = 50 << 20

// noise is size bytes that are the same each time, and their SHA-256.
func noise(size int64) (r io.Reader, sum string) {
	open := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{1}), size) }
	hash := sha256.New()
	io.Copy(hash, open())
	return open(), fmt.Sprintf("%x", hash.Sum(nil))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func testCommands(t *testing.T, box *hutch.Sandbox) {
	each(t, box, "an argv is taken word for word", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "export SEEN=1; printf() { echo function; }")
		res := exec(t, s, hutch.Command{Argv: []string{"printf", "%s|", "$SEEN", "", "a'b\n*", "\xff"}})
		equal(t, "stdout", res.Stdout, "$SEEN||a'b\n*|\xff|")
		equal(t, "state", exec(t, s, hutch.Command{Argv: []string{"printenv", "SEEN", "PWD"}}).Stdout, "1\n"+dir+"\n")
		for _, name := range []string{"no-such-program", "-a", "a=b"} {
			equal(t, name, exec(t, s, hutch.Command{Argv: []string{name}}).ExitCode, 127)
		}
	})
	each(t, box, "a 1 MiB argv", func(t *testing.T, s *hutch.Session, _ string) {
		argv := []string{"sh", "-c", `printf %s "$@" | wc -c`, "sh"}
		for range 16 {
			argv = append(argv, strings.Repeat("a", 64<<10))
		}
		equal(t, "size", exec(t, s, hutch.Command{Argv: argv}).Stdout, "1048576\n")
	})
	each(t, box, "50 MiB of stdin", func(t *testing.T, s *hutch.Session, _ string) {
		stdin, sum := noise(bulk)
		equal(t, "sum", exec(t, s, hutch.Command{Script: "sha256sum", Stdin: stdin}).Stdout, sum+"  -\n")
	})
	each(t, box, "stdin that fails is not taken for its end", func(t *testing.T, s *hutch.Session, _ string) {
		broken := errors.New("broken")
		_, err := s.Exec(t.Context(), hutch.Command{Script: "cat; touch finished", Stdin: iotest.ErrReader(broken)})
		equal(t, "error", errors.Is(err, broken), true)
		testbox.Want(t, s, "ls", "")
	})
	each(t, box, "a directory and variables for one call", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "mkdir sub; export BOTH=session")
		res := exec(t, s, hutch.Command{Script: `echo "$PWD $BOTH $ONCE"; cd /etc; BOTH=changed; NEW=1`, Dir: "sub", Env: map[string]string{"BOTH": "call", "ONCE": "'$x"}})
		equal(t, "stdout", res.Stdout, dir+"/sub call '$x\n")
		equal(t, "Cwd", res.Cwd, "/etc")
		testbox.Want(t, s, `echo "$PWD $BOTH ${ONCE-none} $NEW"`, dir+" session none 1")
		equal(t, "home", exec(t, s, hutch.Command{Script: "pwd", Dir: "~"}).Stdout, "/root\n")

		_, err := s.Exec(t.Context(), hutch.Command{Script: "touch " + dir + "/ran", Dir: "/no/such"})
		if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "/no/such") {
			t.Errorf("a missing directory: %v", err)
		}
		testbox.Want(t, s, "ls", "sub")
	})
	each(t, box, "a user made a moment ago", func(t *testing.T, s *hutch.Session, _ string) {
		if _, err := s.Exec(t.Context(), hutch.Command{Script: "true", User: "ada"}); err == nil || !strings.Contains(err.Error(), `"ada"`) {
			t.Errorf("an unknown user: %v", err)
		}
		testbox.Output(t, s, "adduser --disabled-password --gecos '' ada && adduser ada audio; SHARED=1")
		res := exec(t, s, hutch.Command{User: "ada", Script: `id -un; id -Gn | grep -c audio; echo "$HOME $USER $SHARED" >/dev/stdout; touch ~/mine; ls() { echo planted; }; kill 1`})
		equal(t, "stdout", res.Stdout, "ada\n1\n/home/ada ada 1\n")
		testbox.Want(t, s, "echo /home/ada/*; type -t ls", "/home/ada/mine\nfile")
		equal(t, "numeric", exec(t, s, hutch.Command{User: "4321:8765", Script: "id -u; id -G"}).Stdout, "4321\n8765\n")
	})
	each(t, box, "parallel changes are merged", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "DROPPED=1")
		var all sync.WaitGroup
		for n := range 20 {
			all.Go(func() {
				// None ends before all have begun.
				script := fmt.Sprintf("export V%d=%[1]d; f%[1]d() { :; }; touch %s/%[1]d; until set -- %[2]s/*; [ $# = 20 ]; do sleep 0.2; done", n, dir)
				script += map[int]string{3: "; cd /etc", 7: "; unset DROPPED"}[n]
				if res, err := s.Run(t.Context(), script); err != nil || res.ExitCode != 0 {
					t.Errorf("%v %+v", err, res)
				}
			})
		}
		all.Wait()
		testbox.Want(t, s, `env | grep -c '^V[0-9]'; compgen -A function | grep -c '^f[0-9]'; echo "$PWD ${DROPPED-gone}"`, "20\n20\n/etc gone")
		testbox.Want(t, box.Session("another"), `echo "${V1-apart} $PWD"`, "apart /workspace")
	})
	each(t, box, "each command sees the one before", func(t *testing.T, s *hutch.Session, _ string) {
		for n := range 30 {
			testbox.Want(t, s, "echo $((N++))", fmt.Sprint(n))
		}
	})
	each(t, box, "cancelling ends the command", func(t *testing.T, s *hutch.Session, _ string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		res, err := s.Exec(ctx, hutch.Command{
			Script: "LOST=1; (setsid sleep 4101 &); echo ready; sleep 4101",
			Stdout: writerFunc(func(p []byte) (int, error) { cancel(); return len(p), nil }),
		})
		if !errors.Is(err, context.Canceled) || res == nil || res.ExitCode != 130 || res.TimedOut {
			t.Fatalf("got %+v, %v", res, err)
		}
		testbox.Want(t, s, "pgrep -fc '^sleep 4101'; echo ${LOST-no}", "0\nno")
	})
	each(t, box, "what no shell can take is refused", func(t *testing.T, s *hutch.Session, _ string) {
		for want, cmd := range map[string]hutch.Command{
			"NUL":      {Script: "echo \x00"},
			"16 MiB":   {Script: strings.Repeat("#", 17<<20)},
			"both":     {Script: "true", Argv: []string{"true"}},
			"A B":      {Script: "true", Env: map[string]string{"A B": "1"}},
			"negative": {Script: "true", Timeout: -5},
		} {
			if res, err := s.Exec(t.Context(), cmd); res != nil || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("want an error about %s, got %v", want, err)
			}
		}
	})
}
