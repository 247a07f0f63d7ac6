//go:build unix

package cli

import (
	"os/exec"
	"syscall"
)

// detach keeps the signals for this process's group and terminal from a child.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
