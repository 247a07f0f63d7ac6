//go:build vm

package vm

import (
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

// wantSignalsToWork also checks the AppArmor label that commands run under.
func wantSignalsToWork(t *testing.T, box *hutch.Sandbox, label string) {
	t.Helper()
	if got := testbox.Output(t, box, "cat /proc/self/attr/current"); !strings.Contains(got, label) {
		t.Errorf("commands run under %q, want %q", got, label)
	}
	testbox.Want(t, box, "sleep 600 & kill -9 $!; wait $!; echo $?", "137")
}

// Under no-new-privileges, crun stacks its own profile on Podman's, which then allows no signal.
func TestASandboxThatCannotSignalIsRefusedWithRemedies(t *testing.T) {
	t.Parallel()
	cfg := config(t, podman)
	wantRefusal(t, cfg, "may not send signals", "containers-default", "--security-opt=no-new-privileges=false", `runtime = "runc"`)

	t.Run("without no-new-privileges", func(t *testing.T) {
		cfg := config(t, podman)
		cfg.ExtraArgs = []string{"--security-opt=no-new-privileges=false"}
		wantSignalsToWork(t, testbox.Open(t, cfg), "containers-default")
	})
	t.Run("with runc", func(t *testing.T) {
		host(t, `printf '[engine]\nruntime = "runc"\n' | sudo tee /etc/containers/containers.conf; sudo systemctl stop podman.service`)
		wantSignalsToWork(t, testbox.Open(t, config(t, podman)), "containers-default")
	})
}

func TestASandboxWorksThoughItsExecsCannotSignal(t *testing.T) {
	t.Parallel()
	cfg := config(t, docker)
	cfg.Runtime = "stacking"
	box := testbox.Open(t, cfg)
	wantSignalsToWork(t, box, "docker-default (enforce)")
	testbox.Want(t, box, "cat /proc/[0-9]*/attr/current | grep -c //.unconfined", "1") // hutch's one exec
}
