//go:build vm

package vm

import (
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

// This test moves the image's tag on two engines, so no other runs beside it.
func TestAnArm64ImageIsPulledAndEmulated(t *testing.T) {
	host(t, "systemctl --user start podman.socket")
	for name, endpoint := range map[string]string{"Docker": docker, "rootless Podman": rootlessPodman} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pull := "docker --host " + endpoint + " pull --platform linux/amd64 " + busybox
			host(t, pull)
			t.Cleanup(func() { host(t, pull) })

			cfg := config(t, endpoint)
			cfg.ExtraArgs = []string{"--platform=linux/arm64"}
			// Emulated twice over, the guest would spend most of its time on the runtime's own signals.
			cfg.Env = map[string]string{"GODEBUG": "asyncpreemptoff=1"}
			box := testbox.Open(t, cfg)
			if notices := strings.Join(box.Notices(), "\n"); !strings.Contains(notices, "emulat") {
				t.Errorf("no notice says that the CPU is emulated: %q", notices)
			}
			testbox.Output(t, box, "export KEPT=yes")
			testbox.Want(t, box, "echo $KEPT $(uname -m)", "yes aarch64")
		})
	}
}
