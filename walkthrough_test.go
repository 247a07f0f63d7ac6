package hutch_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestTheWalkThroughForBuilders(t *testing.T) {
	t.Parallel()
	cfg, page := testbox.Config(t, testenv.Docker(t)), testenv.CodeBlocks(t, "docs/building.md")
	checkout, err := os.Getwd()
	dir := filepath.Join(t.TempDir(), "agent")
	if err := cmp.Or(err, os.Mkdir(dir, 0o755), os.Symlink(checkout, dir+"/../hutch"), os.WriteFile(dir+"/main.go", []byte(page["main.go"]), 0o644)); err != nil {
		t.Fatal(err)
	}
	// The modules are in Go's cache already, and the checkout has their sums.
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", page["setup"]+"cp ../hutch/go.sum .\n"+strings.Replace(page["run"], "tidy", "tidy -e 2>/dev/null", 1))
	cmd.Dir, cmd.Stderr, cmd.Env = dir, t.Output(), append(os.Environ(), append(testbox.Env(t, cfg), "GOPROXY=off")...)
	if out, err := cmd.Output(); err != nil || !strings.HasSuffix(string(out), page["output"]) {
		t.Errorf("it ended with %v, and printed:\n%s\nThe page has:\n%s", err, out, page["output"])
	}
}
