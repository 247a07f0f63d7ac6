package serve

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

const sdkConfig = `
serve:
  pool: 1
  templates:
    nonroot: {image: "` + testenv.NonRoot + `"}
    small: {memory: 256m, cpus: 1, network: none, user: root, workdir: /workspace, env: {KIND: small}}
`

// TestSDK runs the unmodified npm package against the binary.
func TestSDK(t *testing.T) {
	testenv.SkipIfShort(t, "Node and an engine")
	t.Parallel()
	if _, err := os.Stat("sdk/node_modules"); err != nil {
		t.Fatal("run npm ci in internal/serve/sdk, as make test does")
	}
	s := serveBinary(t, testbox.Config(t, testenv.Docker(t)), sdkConfig)
	files, _ := filepath.Glob("sdk/*.test.js")
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".test.js"), func(t *testing.T) {
			t.Parallel()
			node := exec.CommandContext(t.Context(), "node", "--test", "--test-reporter=spec", "--test-timeout=300000", file)
			node.Env = append(os.Environ(), "E2B_API_URL="+s.url, "E2B_SANDBOX_URL="+s.url, "E2B_API_KEY="+s.key)
			out, err := node.CombinedOutput()
			if t.Logf("%s", out); err != nil {
				t.Error(err)
			}
		})
	}
}
