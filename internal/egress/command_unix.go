//go:build unix

package egress

import (
	"os/exec"
	"syscall"
)

// detach keeps a command from the terminal, where its prompt would be mixed with
// the sandbox's output, and has a timeout end its children too.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
