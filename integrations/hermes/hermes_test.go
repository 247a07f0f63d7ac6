// Package hermes_test runs the plug-in's Python tests against the real binary
// and a real engine.
package hermes_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestPlugin(t *testing.T) {
	sources, _ := filepath.Glob("*/*.py")
	for _, file := range sources {
		// The test cache knows only the files that this process opens.
		if _, err := os.ReadFile(file); err != nil {
			t.Fatal(err)
		}
	}
	modules, _ := filepath.Glob("tests/test_*.py")
	if len(modules) == 0 {
		t.Fatal("no Python tests found")
	}
	for _, file := range modules {
		module := strings.TrimSuffix(filepath.Base(file), ".py")
		t.Run(module, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), "python3", "-B", "-m", "unittest", "-v", module)
			cmd.Dir = "tests"
			cmd.Env = append(os.Environ(), testbox.Env(t, testbox.Config(t, testenv.Docker(t)))...)
			cmd.Env = append(cmd.Env, "HUTCH_BINARY="+testbox.Binary(t), "TMPDIR="+testenv.TempDir(t))
			out, err := cmd.CombinedOutput()
			if t.Logf("%s", out); err != nil {
				t.Error(err)
			}
		})
	}
}
