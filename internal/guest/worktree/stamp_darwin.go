package worktree

import (
	"io/fs"
	"syscall"
)

// stampOf mixes the two things about a file that no program can set.
func stampOf(info fs.FileInfo) uint64 {
	stat := info.Sys().(*syscall.Stat_t)
	return uint64(stat.Ctimespec.Nano()) + stat.Ino<<32
}
