package conformance

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

func start(t *testing.T, s *hutch.Session, cmd hutch.Command) *hutch.Job {
	t.Helper()
	job, err := s.Start(t.Context(), cmd)
	must(t, err)
	t.Cleanup(func() { job.Kill(context.Background()) })
	return job
}

func logOf(t *testing.T, job *hutch.Job, opts hutch.LogOptions) (text string, next, dropped int64) {
	t.Helper()
	var b strings.Builder
	next, dropped, err := job.Log(t.Context(), &b, opts)
	must(t, err)
	return b.String(), next, dropped
}

// await follows a job's log until it holds part.
func await(t *testing.T, job *hutch.Job, part string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	text := ""
	job.Log(ctx, writerFunc(func(p []byte) (int, error) {
		if text += string(p); strings.Contains(text, part) {
			cancel()
		}
		return len(p), nil
	}), hutch.LogOptions{Follow: true})
	if !strings.Contains(text, part) {
		t.Fatalf("the log never held %q: %q", part, text)
	}
}

func wait(t *testing.T, job *hutch.Job) hutch.JobInfo {
	t.Helper()
	info, err := job.Wait(t.Context())
	must(t, err)
	return info
}

func testJobs(t *testing.T, box *hutch.Sandbox) {
	ctx := t.Context()
	each(t, box, "from start to end", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "WHO=session")
		job := start(t, s, hutch.Command{Script: `echo "$WHO $PWD"; WHO=job; read -r line; echo "got $line" >&2; cat; exit 6`})
		await(t, job, "session "+dir+"\n")
		_, offset, _ := logOf(t, job, hutch.LogOptions{})
		jobs, err := box.Jobs(ctx)
		must(t, err)
		if i := slices.IndexFunc(jobs, func(j hutch.JobInfo) bool { return j.ID == job.ID() }); i < 0 || !jobs[i].Running || jobs[i].LogSize != offset {
			t.Errorf("jobs: %+v", jobs)
		}
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, err = job.Wait(brief)
		equal(t, "a wait that is given up", errors.Is(err, context.DeadlineExceeded), true)

		must(t, errors.Join(job.Write(ctx, strings.NewReader("this\nrest")), job.CloseStdin(ctx)))
		text, next, _ := logOf(t, job, hutch.LogOptions{Offset: offset, Follow: true})
		equal(t, "log", text, "got this\nrest")
		info := wait(t, job)
		if info.Running || info.ExitCode != 6 || info.LogSize != next {
			t.Errorf("got %+v", info)
		}
		text, _, _ = logOf(t, job, hutch.LogOptions{Offset: -4})
		equal(t, "tail", text, "rest")
		failsWith(t, job.Write(ctx, strings.NewReader("late")), fs.ErrClosed, job.ID())
		testbox.Want(t, s, "echo $WHO", "session")
		_, err = box.Job("nothing").Wait(ctx)
		failsWith(t, err, fs.ErrNotExist, "nothing")
	})
	each(t, box, "kill ends the whole tree, even after the shell", func(t *testing.T, s *hutch.Session, _ string) {
		running := start(t, s, hutch.Command{Script: "(setsid sleep 4301 &); sleep 4301"})
		ended := start(t, s, hutch.Command{Script: "(setsid sleep 4302 &)"})
		wait(t, ended)
		waitFor(t, s, "[ $(pgrep -fc '^sleep 430[12]') = 3 ]")
		info, err := running.Kill(ctx)
		must(t, err)
		equal(t, "exit", info.ExitCode, 143)
		testbox.Want(t, s, "pgrep -fc '^sleep 430[12]'", "1")
		info, err = ended.Kill(ctx)
		must(t, err)
		equal(t, "exit", info.ExitCode, 0)
		testbox.Want(t, s, "pgrep -fc '^sleep 430[12]' || true", "0")
	})
	each(t, box, "the log is bounded", func(t *testing.T, s *hutch.Session, _ string) {
		job := start(t, s, hutch.Command{Script: "yes 123456789 | head -c 10000000; cat", Stdin: strings.NewReader("end")})
		wait(t, job)
		text, next, dropped := logOf(t, job, hutch.LogOptions{})
		equal(t, "next", next, 10_000_003)
		equal(t, "dropped", dropped, next-8<<20)
		equal(t, "what is left", text == (strings.Repeat("123456789\n", 1_000_000) + "end")[dropped:], true)
	})
	each(t, box, "a timeout", func(t *testing.T, s *hutch.Session, _ string) {
		info := wait(t, start(t, s, hutch.Command{Script: "sleep 4303", Timeout: 100 * time.Millisecond}))
		equal(t, "timed out", info.TimedOut && info.ExitCode == 124, true)
	})
	each(t, box, "a slow command becomes a job", func(t *testing.T, s *hutch.Session, dir string) {
		res := exec(t, s, hutch.Command{Script: "QUICK=1", DetachAfter: patience})
		equal(t, "a quick one", res.Job == nil && res.ExitCode == 0, true)
		res = exec(t, s, hutch.Command{Script: "echo early; until [ -e go ]; do sleep 0.05; done; echo late; cd /", DetachAfter: 300 * time.Millisecond})
		if res.Job == nil || res.ExitCode != -1 {
			t.Fatalf("got %+v", res)
		}
		testbox.Output(t, s, "touch go")
		rest, _, _ := logOf(t, res.Job, hutch.LogOptions{Offset: res.StdoutSize, Follow: true})
		equal(t, "output", res.Stdout+rest, "early\nlate\n")
		testbox.Want(t, s, "echo $QUICK $PWD", "1 "+dir)
	})
	each(t, box, "and still gets all of its stdin", func(t *testing.T, s *hutch.Session, _ string) {
		stdin, sum := noise(3 << 20)
		res := exec(t, s, hutch.Command{Script: "until [ -e go ]; do sleep 0.05; done; sha256sum", Stdin: stdin, DetachAfter: time.Millisecond})
		testbox.Output(t, s, "touch go")
		text, _, _ := logOf(t, res.Job, hutch.LogOptions{Follow: true})
		equal(t, "sum", text, sum+"  -\n")
	})
}

func testTerminals(t *testing.T, box *hutch.Sandbox, target Target) {
	ctx := t.Context()
	typeIn := func(t *testing.T, job *hutch.Job, keys string) {
		t.Helper()
		must(t, job.Write(ctx, strings.NewReader(keys)))
	}
	each(t, box, "a command on a terminal", func(t *testing.T, s *hutch.Session, _ string) {
		res := exec(t, s, hutch.Command{Script: "stty size; echo $TERM >&2; ON=tty; [ -t 0 ]", Terminal: &hutch.Terminal{Size: hutch.Size{Cols: 111, Rows: 33}}})
		equal(t, "stdout", res.Stdout, "33 111\r\nxterm-256color\r\n")
		testbox.Want(t, s, "echo $ON; [ ! -t 1 ]", "tty")
	})
	each(t, box, "driving a REPL", func(t *testing.T, s *hutch.Session, _ string) {
		job := start(t, s, hutch.Command{Argv: []string{"python3", "-q"}, Terminal: &hutch.Terminal{}})
		await(t, job, ">>> ")
		must(t, job.Resize(ctx, hutch.Size{Cols: 120, Rows: 50}))
		typeIn(t, job, "import os; os.get_terminal_size()\n")
		await(t, job, "columns=120, lines=50)\r\n>>> ")
		must(t, job.CloseStdin(ctx))
		equal(t, "exit", wait(t, job).ExitCode, 0)
	})
	each(t, box, "a shell starts from the session", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "plain=1; twice() { echo $(($1 * 2)); }; alias t=twice; PS1='ready> '")
		job := start(t, s, hutch.Command{Terminal: &hutch.Terminal{}})
		await(t, job, "ready> ")
		typeIn(t, job, `echo "$plain $(t 21) $PWD ${PAGER-none}"; sleep 4401`+"\n")
		await(t, job, "1 42 "+dir+" none")
		waitFor(t, s, "pgrep -f '^sleep 4401'")
		if typeIn(t, job, "\x03"); target.NoTerminalSignals {
			testbox.Output(t, s, "pkill -f '^sleep 4401' || true")
		}
		waitFor(t, s, "! pgrep -f '^sleep 4401'")
		typeIn(t, job, "\nexit 5\n")
		equal(t, "exit", wait(t, job).ExitCode, 5)
	})
}

func testPorts(t *testing.T, box *hutch.Sandbox) {
	each(t, box, "with the network off", func(t *testing.T, s *hutch.Session, _ string) {
		_, err := box.Dial(t.Context(), 4501)
		failsWith(t, err, syscall.ECONNREFUSED, "4501")
		await(t, start(t, s, hutch.Command{Argv: []string{"python3", "-uSc", `
import socket
server = socket.create_server(("127.0.0.1", 4501))
print("listening")
conn = server.accept()[0]
conn.sendall(b"hello\n")
conn.sendall(b"%d" % len(conn.makefile("rb").read()))`}}), "listening")
		conn, err := box.Dial(t.Context(), 4501)
		must(t, err)
		defer conn.Close()
		r := bufio.NewReader(conn)
		greeting, _ := r.ReadString('\n')
		equal(t, "greeting", greeting, "hello\n")
		sent, _ := noise(5_000_000)
		_, err = io.Copy(conn, sent)
		must(t, errors.Join(err, conn.(interface{ CloseWrite() error }).CloseWrite()))
		answer, err := io.ReadAll(r)
		must(t, err)
		equal(t, "answer after a half-close", string(answer), "5000000")
	})
}
