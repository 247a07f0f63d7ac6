package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

func testSurvival(t *testing.T, target Target) {
	s := testbox.Open(t, target.Config(t)).Session("")
	testbox.Output(t, s, "export STATE=kept; cd /etc; echo kept >/workspace/file")
	for _, script := range []string{
		"rm -rf /tmp/* /tmp/.[!.]* /run/* /var/tmp/*",
		"sleep 100 & pkill -x sleep",
		"pkill -9 bash",
		"pkill -9 -f hutch",
		"kill -9 -1",
		"kill -TERM -1; kill -9 1; kill 1",
		"rm -rf /.hutch",
		"rm /etc/passwd /etc/group",
	} {
		exec(t, s, hutch.Command{Script: script})
		look := hutch.Command{Script: `echo "$STATE $PWD $(cat /workspace/file)"`}
		res := exec(t, s, look)
		// pkill outlives the shell that it kills first, and may go on to the spares.
		for try := 0; try < 5 && strings.HasPrefix(script, "pkill -9") && res.ExitCode == 137 && res.Notices == nil; try++ {
			res = exec(t, s, look)
		}
		if res.Stdout != "kept /etc kept\n" || res.Notices != nil {
			t.Fatalf("after %s: %+v", script, res)
		}
	}
	testbox.Output(t, s, "(sleep 0.01 &)")
	waitFor(t, s, "! ps -eo stat | grep Z")

	testbox.Output(t, s, "rm /bin/bash")
	res := exec(t, s, hutch.Command{Script: "cat /workspace/file"})
	equal(t, "without bash", res.Stdout, "kept\n")
	contains(t, "the notice", strings.Join(res.Notices, "\n"), "bash is gone")
}

func testLimits(t *testing.T, target Target) {
	cfg := target.Config(t)
	// The CPU limit keeps the hogs from the machine's other work.
	if cfg.CPUs, cfg.Memory, cfg.PIDs = 1, 96<<20, 64; !target.Limits {
		// A limit that the user has set either holds, or is an error.
		if box, err := hutch.Open(t.Context(), cfg); err != nil {
			contains(t, "the error", err.Error(), "limit")
		} else {
			must(t, box.Close())
		}
		return
	}
	if target.NoPIDs {
		_, err := hutch.Open(t.Context(), cfg)
		contains(t, "the error", fmt.Sprint(err), "pids")
		cfg.PIDs = 0
	}
	s := testbox.Open(t, cfg).Session("")
	testbox.Output(t, s, "STATE=kept; echo kept >/workspace/file")
	answers := func(after string) *hutch.Result {
		t.Helper()
		res := exec(t, s, hutch.Command{Script: "echo $STATE | cat - /workspace/file"})
		if res.Stdout != "kept\nkept\n" || res.Stderr != "" {
			t.Fatalf("after %s: %+v", after, res)
		}
		return res
	}

	hog := exec(t, s, hutch.Command{Script: "head -c 1G /dev/zero | tail"})
	equal(t, "a hog's exit", hog.ExitCode, 137)
	contains(t, "the notice", strings.Join(hog.Notices, "\n"), "memory limit of 96 MiB")
	answers("running out of memory")
	exec(t, s, hutch.Command{Script: "for i in {1..40}; do (x=$(head -c 3M /dev/zero | tr '\\0' x); sleep 1; :) & done; wait"})
	answers("many small hogs")
	exec(t, s, hutch.Command{Script: "head -c 400M /dev/zero >/tmp/full"})
	testbox.Output(t, s, "rm /tmp/full")
	answers("filling memory with a file")
	if target.NoPIDs {
		return
	}

	testbox.Output(t, s, `python3 -Sc '
import os, time
while True:
    try: os.posix_spawn("/bin/sleep", ["sleep", "1000"], {})
    except OSError: time.sleep(0.1)' &`)
	for start := time.Now(); !strings.Contains(fmt.Sprint(exec(t, s, hutch.Command{Script: ":"}).Notices), "pids limit"); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("no notice told of the pids limit")
		}
	}
	answers("using up the pids")

	const bomb = "bomb() { bomb | bomb & }; bomb 2>/dev/null; unset -f bomb"
	equal(t, "a bomb's exit", exec(t, s, hutch.Command{Script: bomb + "; while :; do :; done", Timeout: 1e9}).ExitCode, 124)
	answers("a fork bomb that timed out")
	waitFor(t, s, "[ $(ps -e | wc -l) -lt 20 ]") // the guest, its shells and this command
}
