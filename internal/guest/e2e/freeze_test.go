package e2e

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// glance is long enough for a writer that still runs to be seen.
const glance = 500 * time.Millisecond

// Each writer appends its own letter to /tmp/log.
const (
	forkingWriter  = `while :; do sh -c 'printf f >>/tmp/log; sleep 0.15'; done`
	threadedWriter = `python3 -c '
import threading, time
def write():
    while True:
        with open("/tmp/log", "a") as f: f.write("t")
        time.sleep(0.15)
for _ in range(4): threading.Thread(target=write).start()'`
	otherWriter = `while :; do printf o >>/tmp/log; sleep 0.15; done`
	execWriter  = `while :; do printf e >>/tmp/log; sleep 0.15; done`
)

func (w world) start(t *testing.T, cmd hutch.Command) *hutch.Job {
	t.Helper()
	job, err := w.Start(t.Context(), cmd)
	must(t, err)
	return job
}

// wantWriters waits for each of the letters to be written anew.
func (w world) wantWriters(t *testing.T, letters string) {
	t.Helper()
	testbox.Output(t, w, ": >/tmp/log")
	for _, letter := range letters {
		w.until(t, "grep -q "+string(letter)+" /tmp/log")
	}
}

func (h host) wantStill(t *testing.T) {
	t.Helper()
	before := h.read(t, "/tmp/log")
	time.Sleep(glance)
	if after := h.read(t, "/tmp/log"); after != before {
		t.Fatalf("%q was written during a freeze", after[len(before):])
	}
}

func TestAFreezeStopsEveryProcessUntilItsHostHasGone(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		for name, vary := range map[string]func(*hutch.Config){
			"plain":     nil,
			"host user": func(c *hutch.Config) { c.HostUser = new(true) },
			"s6":        func(c *hutch.Config) { c.Image = testenv.S6 },
		} {
			t.Run(name, func(t *testing.T) {
				w, letters := open(t, e, vary), "fte"
				testbox.Output(t, w, ": >/tmp/log; chmod 666 /tmp/log")
				w.start(t, hutch.Command{Script: forkingWriter})
				w.start(t, hutch.Command{Script: threadedWriter})
				e.CLI(t, "exec", "-d", "-u", testbox.Output(t, w, "echo $(id -u):$(id -g)"), w.container, "sh", "-c", execWriter)
				if name != "host user" {
					w.start(t, hutch.Command{Script: otherWriter, User: "nobody"})
					letters += "o"
				}
				paused := testbox.Output(t, w, "setsid sleep 999 >/dev/null 2>&1 & echo $!")
				w.until(t, "grep -q '(sleep)' /proc/"+paused+"/stat && kill -STOP "+paused)
				w.wantWriters(t, letters)

				first, second := w.connect(t), w.connect(t)
				freeze := first.freeze(t)
				first.wantStill(t)
				second.freeze(t)
				finish(t, freeze)
				first.wantStill(t)
				second.client.Kill()
				w.wantWriters(t, letters)
				testbox.Want(t, w, "cut -d' ' -f3 /proc/"+paused+"/stat", "T")
			})
		}
	})
}

func TestDuringAFreeze(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		w := open(t, e, nil)
		h := w.connect(t)

		t.Run("reads are served and changes wait", func(t *testing.T) {
			testbox.Output(t, w, "cd /tmp; echo old >file; export KEPT=1")
			write := h.send(t, wire.Request{Op: wire.OpWrite, Path: "/tmp/file"})
			must(t, write.Send(wire.Data, []byte("new\n")))
			freeze := h.freeze(t)
			must(t, write.Send(wire.End, nil))
			run := h.send(t, wire.Request{Op: wire.OpRun, Command: &wire.Command{Session: "default", Script: "touch ran"}})
			h.send(t, wire.Request{Op: wire.OpRun, Command: &wire.Command{Session: "default", Script: "touch cancelled"}}).Close()
			h.call(t, wire.Request{Op: wire.OpHello})
			h.call(t, wire.Request{Op: wire.OpPing})
			system := h.send(t, wire.Request{Op: wire.OpWrite, Path: "/tmp/system", System: true})
			finish(t, system)
			time.Sleep(glance)
			if got := h.read(t, "file"); got != "old\n" {
				t.Errorf("the file holds %q", got)
			}
			if _, err := h.send(t, wire.Request{Op: wire.OpStat, Path: "ran"}).RecvReply(nil); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("a command ran: %v", err)
			}
			if !strings.Contains(h.read(t, wire.VarDir+"/sessions.json"), `"KEPT"`) {
				t.Error("the sessions were not saved")
			}
			finish(t, freeze)
			for _, s := range []*wire.Stream{write, run} {
				_, err := s.RecvReply(nil)
				must(t, err)
			}
			testbox.Want(t, w, "test -e ran && test ! -e cancelled && cat file", "new")
		})

		t.Run("a timeout stands still", func(t *testing.T) {
			job := w.start(t, hutch.Command{Script: "read line", Timeout: 3 * time.Second})
			freeze := h.freeze(t)
			time.Sleep(3 * time.Second)
			finish(t, freeze)
			must(t, job.Write(t.Context(), strings.NewReader("\n")))
			if info, err := job.Wait(t.Context()); err != nil || info.ExitCode != 0 {
				t.Errorf("it ended as %+v, %v", info, err)
			}
		})

		t.Run("a terminal keeps its foreground job", func(t *testing.T) {
			job := w.start(t, hutch.Command{Terminal: &hutch.Terminal{}})
			must(t, job.Write(t.Context(), strings.NewReader("sh -c 'touch /tmp/began; cat >/tmp/typed'\n")))
			w.until(t, "test -e /tmp/began")
			for range 20 {
				finish(t, h.freeze(t))
			}
			must(t, job.Write(t.Context(), strings.NewReader("still here\n")))
			w.until(t, "grep -q 'still here' /tmp/typed")
		})

		t.Run("a job that forks lives through it", func(t *testing.T) {
			job := w.start(t, hutch.Command{Script: `while :; do sh -c 'sleep 0.01; :'; done`})
			defer job.Kill(t.Context())
			for range 10 {
				time.Sleep(50 * time.Millisecond)
				finish(t, h.freeze(t))
			}
			if info, err := job.Info(t.Context()); err != nil || !info.Running {
				t.Errorf("it is %+v, %v", info, err)
			}
		})

		t.Run("a process that cannot stop is named, and the rest go on", func(t *testing.T) {
			if e.Runtime != "" {
				t.Skip("gVisor's posix_spawn is not known to hold its caller")
			}
			w.start(t, hutch.Command{Script: forkingWriter})
			job := w.start(t, hutch.Command{Script: `mkfifo /tmp/fifo; python3 -c '
import os
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "/tmp/fifo", os.O_RDONLY, 0)])'`})
			defer job.Kill(t.Context())
			w.until(t, `[ "$(pgrep -cx python3)" = 2 ]`)
			_, err := h.send(t, wire.Request{Op: wire.OpFreeze}).RecvReply(nil)
			if err == nil || !strings.Contains(err.Error(), `"python3"`) {
				t.Errorf("the error is %v", err)
			}
			w.wantWriters(t, "f")
		})

		t.Run("a stop thaws first", func(t *testing.T) {
			w.start(t, hutch.Command{Script: `trap 'touch /workspace/obeyed; exit' TERM; touch /tmp/trapped; while :; do sleep 0.1; done`})
			w.until(t, "test -e /tmp/trapped")
			freeze := h.freeze(t)
			e.CLI(t, "stop", w.container)
			if _, err := freeze.RecvReply(nil); err == nil {
				t.Error("the freeze is said to have held")
			}
			testbox.Output(t, w, "test -e /workspace/obeyed")
		})
	})
}

func TestAFreezeSparesAContainerThatSharesItsPIDs(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		if e.Runtime != "" {
			t.Skip("gVisor shares no PID namespace")
		}
		neighbour := e.CLI(t, "run", "-d", "--network", "none", testenv.Debian, "sh", "-c", "sleep 999 & wait")
		t.Cleanup(func() { e.TryCLI("rm", "-f", neighbour) })
		w := open(t, e, func(c *hutch.Config) { c.ExtraArgs = []string{"--pid", "container:" + neighbour} })
		w.start(t, hutch.Command{Script: forkingWriter})
		w.wantWriters(t, "f")
		h := w.connect(t)
		h.freeze(t)
		h.wantStill(t)
		if state := e.CLI(t, "exec", neighbour, "sh", "-c", "cut -d' ' -f3 /proc/$(pgrep -xf 'sleep 999')/stat"); state != "S" {
			t.Errorf("the neighbour's process is in state %q", state)
		}
	})
}
