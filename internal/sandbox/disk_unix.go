//go:build unix

package sandbox

import (
	"math"
	"os"
	"syscall"
)

// diskSpace reports no end to a disk that does not say how large it is.
func diskSpace(f *os.File) (free, total uint64) {
	var stat syscall.Statfs_t
	if syscall.Fstatfs(int(f.Fd()), &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64, math.MaxInt64
	}
	return stat.Bavail * uint64(stat.Bsize), stat.Blocks * uint64(stat.Bsize)
}
