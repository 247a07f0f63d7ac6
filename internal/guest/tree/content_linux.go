package tree

import (
	"os"
	"syscall"
)

// Values of whence for Seek.
const seekData, seekHole = 3, 4

// clone makes dst share the blocks of src, on a file system that has reflinks.
func clone(dst, src *os.File) error {
	const ficlone = 0x40049409
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, dst.Fd(), ficlone, src.Fd())
	return errnoErr(errno)
}

// reserve allocates the blocks of an extent, and changes neither content nor size.
func reserve(f *os.File, x extent) error {
	const keepSize = 1
	return retry(func() error { return syscall.Fallocate(int(f.Fd()), keepSize, x.offset, x.length) })
}
