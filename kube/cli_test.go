//go:build kubernetes

package kube_test

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// cli returns the arguments for env that run the binary against s.
func (s space) cli(t *testing.T, vars ...string) func(args ...string) []string {
	binary := os.Getenv("HUTCH_TEST_BINARY")
	if binary == "" {
		t.Fatal("HUTCH_TEST_BINARY is not set; run make test-kubernetes")
	}
	home := t.TempDir()
	return func(args ...string) []string {
		return slices.Concat(vars, []string{"KUBECONFIG=" + s.kubeconfig, "HUTCH_HOME=" + home, "HUTCH_ENGINE=kubernetes", "HUTCH_IMAGE=" + testenv.Debian,
			"HUTCH_KUBERNETES_STORAGE_CLASS=" + s.name, "HUTCH_KUBERNETES_START_TIMEOUT=2m", "HUTCH_PIDS=unlimited", binary}, args)
	}
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	s.provide(t, 1)
	cli := s.cli(t)
	hutch := func(args ...string) string { return command(t, "", "env", cli(args...)...) }
	hutch("exec", "cd /tmp; export STATE=kept")
	// Anything on stderr would say that there is no keeper.
	if out, err := exec.Command("env", cli("exec", "echo $PWD $STATE")...).CombinedOutput(); err != nil || string(out) != "/tmp kept\n" {
		t.Errorf("the second call: %q, %v", out, err)
	}
	contains(t, hutch("ls"), "default", "running")
	contains(t, hutch("inspect", "default"), "volume claim hutch-default-")
	_, err := tryCommand("", "env", cli("fork", "copy")...)
	contains(t, err, "Kubernetes cannot")
	hutch("rm", "--purge", "default")
	s.empty(t)
}

func TestThrowawayEndsWithItsOwner(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	owner := exec.CommandContext(t.Context(), "env", s.cli(t)("run", "echo started; sleep 1000")...)
	owner.Stderr = t.Output()
	out, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	owner.Process.Kill()
	owner.Wait()
	must(t, err)
	s.kubectl(t, "wait", "pods", "--all", "--for", "jsonpath={.status.phase}=Succeeded", "--timeout", (2 * patience).String())
	testenv.Eventually(t, "another machine collects it", func() bool {
		return strings.Contains(command(t, "", "env", s.cli(t)("gc", "--json")...), `"throwaway"`)
	})
	s.empty(t)
}
