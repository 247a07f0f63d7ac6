//go:build linux

package proc

import (
	"encoding/binary"
	"io/fs"
	"os"
	"syscall"
	"unsafe"
)

// Capabilities, as Linux numbers them.
const (
	capKill   = 5
	capSetGID = 6
)

// capabilities returns one of this process's sets, by its name in /proc/self/status.
func capabilities(set string) uint64 { return statusMask(readWhole("/proc/self/status"), set) }

// DropKill gives up CAP_KILL, which the container has for the sake of the image's own
// init. Under no-new-privileges nothing that this process starts can get it back.
func DropKill() {
	const version3 = 0x20080522
	header := struct{ version, pid uint32 }{version: version3}
	var sets [2]struct{ effective, permitted, inheritable uint32 }
	if _, _, errno := syscall.RawSyscall(syscall.SYS_CAPGET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		return
	}
	low := &sets[0]
	low.effective, low.permitted, low.inheritable = low.effective&^(1<<capKill), low.permitted&^(1<<capKill), low.inheritable&^(1<<capKill)
	syscall.AllThreadsSyscall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0)
}

// RequiredCapabilities returns the file capabilities without which Linux refuses to
// start the program at path.
func RequiredCapabilities(path string) uint64 {
	var attr [24]byte
	n, err := syscall.Getxattr(path, "security.capability", attr[:])
	const effective = 1
	if err != nil || n < 20 || attr[0]&effective == 0 {
		return 0
	}
	return uint64(binary.LittleEndian.Uint32(attr[4:])) | uint64(binary.LittleEndian.Uint32(attr[12:]))<<32
}

// MakeStartable takes a program's file capabilities away if the container lacks one of
// them, and reports whether it did. Most such programs need theirs only for a low port,
// and any user can have one of those here.
func MakeStartable(path string) bool {
	if RequiredCapabilities(path)&^capabilities("CapBnd") == 0 {
		return false
	}
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	// Removing the attribute would take CAP_SETFCAP. A change of owner clears it, even
	// to the same owner, and the setuid bit with it.
	stat := info.Sys().(*syscall.Stat_t)
	if os.Chown(path, int(stat.Uid), int(stat.Gid)) != nil {
		return false
	}
	os.Chmod(path, info.Mode()&^fs.ModeType)
	return RequiredCapabilities(path) == 0
}
