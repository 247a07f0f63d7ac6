//go:build unix

package cli

import (
	"os"
	"syscall"
)

// isMine reports whether this process has the rights of a file's owner.
func isMine(file os.FileInfo) bool {
	return os.Getuid() == 0 || int(file.Sys().(*syscall.Stat_t).Uid) == os.Getuid()
}
