package tree

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"
)

// listXattrs returns the sorted names of the extended attributes that a copy keeps.
func listXattrs(f *os.File) ([]string, error) {
	list, err := readGrowing(func(buf []byte) (int, error) {
		n, _, errno := syscall.Syscall(syscall.SYS_FLISTXATTR, f.Fd(), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)))
		if errno == syscall.EBADF { // f comes from refer
			return syscall.Listxattr(procPath(f), buf)
		}
		return int(n), errnoErr(errno)
	})
	if list == "" {
		if errors.Is(err, errors.ErrUnsupported) {
			err = nil
		}
		return nil, err
	}
	names := strings.Split(strings.TrimSuffix(list, "\x00"), "\x00")
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return name == selinuxLabel }), nil
}

func getXattr(f *os.File, name string) (string, error) {
	return readGrowing(func(buf []byte) (int, error) { return syscall.Getxattr(procPath(f), name, buf) })
}

// readGrowing tries a small buffer, and then the largest that the kernel fills.
func readGrowing(read func([]byte) (int, error)) (string, error) {
	buf := make([]byte, 128)
	n, err := read(buf)
	if err == syscall.ERANGE {
		buf = make([]byte, 64<<10)
		n, err = read(buf)
	}
	if err != nil {
		return "", err
	}
	return string(buf[:n]), nil
}

func setXattr(f *os.File, name, value string) error {
	return syscall.Setxattr(procPath(f), name, []byte(value), 0)
}

func removeXattr(f *os.File, name string) error { return syscall.Removexattr(procPath(f), name) }

// chmodAsGroup sets a mode as a member of the group gid. The guest has no
// CAP_FSETID, so the kernel otherwise drops the setgid bit of another group's file.
func chmodAsGroup(f *os.File, mode fs.FileMode, gid int) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, _, errno := syscall.RawSyscall(syscall.SYS_SETFSGID, uintptr(gid), 0, 0)
	if errno != 0 {
		return errno
	}
	defer syscall.RawSyscall(syscall.SYS_SETFSGID, before, 0, 0)
	return f.Chmod(mode)
}
