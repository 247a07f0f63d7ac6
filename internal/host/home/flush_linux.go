package home

import (
	"os"

	"golang.org/x/sys/unix"
)

// Flush writes all that is pending on dir's file system to its disk. For many files
// that is much quicker than a flush of each, and it needs no right to open them.
func Flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}
