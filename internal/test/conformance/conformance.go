// Package conformance is what a sandbox must do on any engine. It uses the
// public API only, so a new engine needs nothing but a [Target]. Its scripts use
// find, because GNU ls and stat fail under Debian 12's gVisor.
package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// Target is an engine under test.
type Target struct {
	// Config returns a throwaway sandbox on the Debian test image, in a state
	// directory of its own, and cleans up that directory's sandboxes.
	Config func(*testing.T) hutch.Config
	// Limits says that memory and pids limits apply to the processes inside.
	Limits bool
	// NoPIDs says that only the memory limit does.
	NoPIDs bool
	// NoLayer says that a stop loses the container's layer, and that there are
	// no snapshots.
	NoLayer bool
	// NoTurns says that /proc shows too little for a shell to be used again.
	NoTurns bool
	// NoTerminalSignals says that the kernel makes no signal of a typed Ctrl-C.
	NoTerminalSignals bool
}

// Run runs the suite.
func Run(t *testing.T, target Target) {
	shared := map[string]func(*testing.T, *hutch.Sandbox){
		"shell": testShell, "commands": testCommands, "output": testOutput, "files": testFiles, "copy": testCopy,
		"jobs": testJobs, "ports": testPorts,
		"terminals": func(t *testing.T, box *hutch.Sandbox) { testTerminals(t, box, target) },
	}
	cfg := target.Config(t)
	cfg.Network = hutch.NetworkNone
	box := testbox.Open(t, cfg)
	for name, test := range shared {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, box)
		})
	}
	own := map[string]func(*testing.T, Target){
		"survival": testSurvival, "limits": testLimits, "busybox": testBusybox, "non-root": testNonRoot, "lasting": testLasting,
		"turns": testTurns, "image files": testImageFiles,
	}
	for name, test := range own {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target)
		})
	}
}

// patience tells a hang from a loaded machine.
const patience = time.Minute

func exec(t *testing.T, s *hutch.Session, cmd hutch.Command) *hutch.Result {
	t.Helper()
	res, err := s.Exec(t.Context(), cmd)
	if err != nil {
		t.Fatalf("%.200s%q: %v", cmd.Script, cmd.Argv[:min(len(cmd.Argv), 5)], err)
	}
	return res
}

// waitFor waits for a script to succeed.
func waitFor(t *testing.T, s *hutch.Session, script string) {
	t.Helper()
	testenv.Eventually(t, script, func() bool { return exec(t, s, hutch.Command{Script: script}).ExitCode == 0 })
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %.400q\nwant %.400q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, what, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) {
		t.Errorf("%s is %.400q, which lacks %q", what, got, part)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// each runs a test in a session of its own, in a directory of its own.
func each(t *testing.T, box *hutch.Sandbox, name string, test func(t *testing.T, s *hutch.Session, dir string)) {
	t.Run(name, func(t *testing.T) {
		s := box.Session(t.Name())
		test(t, s, testbox.Output(t, s, `cd "$(mktemp -dp /workspace)" && chmod 755 . && pwd`))
	})
}
