// This needs Docker, which make test-kubernetes does not start.
//go:build !kubernetes

package kube

import (
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// Another user stands in for an exec under a stacked AppArmor profile: neither may signal the first process.
func TestAnExecThatCannotSignalWakesThePod(t *testing.T) {
	t.Parallel()
	e := testenv.Docker(t)
	script := shape{Command: []string{"echo", "awake"}}.waitScript()
	for _, image := range []string{testenv.Busybox, testenv.Debian} {
		id := e.CLI(t, "run", "--detach", "--network", "none", "--tmpfs", wire.Root+":mode=1777", image, "sh", "-c", script)
		t.Cleanup(func() { e.CLI(t, "rm", "--force", id) })
		if early := e.CLI(t, "logs", id); early != "" {
			t.Errorf("before it was woken, the script in %s printed %q", image, early)
		}
		// The exec can be cut short by the end of the container.
		e.TryCLI("exec", "--user", "7", id, "sh", "-c", wake)
		testenv.Eventually(t, "the script to run its command", func() bool { return strings.Contains(e.CLI(t, "logs", id), "awake") })
	}
}
