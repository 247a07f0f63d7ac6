//go:build !unix

package wire

import (
	"os"
	"syscall"
)

// linuxSignals has the signals that this system names, at their numbers in Linux.
var linuxSignals = [...]os.Signal{2: os.Interrupt, 3: syscall.SIGQUIT, 9: os.Kill, 15: syscall.SIGTERM}
