//go:build linux

package proc

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"
)

// shieldUID is a uid that images leave unused and rootless engines still map.
const shieldUID = 65533

// Shield puts this process beyond the agent's signals. Root has no CAP_KILL
// here, so it can signal only what has its own real or saved uid. The
// effective uid stays 0, and with it the capabilities. A process without
// CAP_SETUID goes unshielded.
//
// Signals are judged against the main thread, so the caller keeps that one
// locked, and out of As.
func Shield() {
	if CheckSignals() == nil {
		syscall.Setresuid(shieldUID, 0, shieldUID)
		return
	}
	// Setresuid reaches the other threads with a signal, and would wait for them for ever.
	syscall.RawSyscall(syscall.SYS_SETRESUID, shieldUID, 0, shieldUID)
}

// CheckSignals says why this process may not send signals, if it may not. The engines' AppArmor
// profiles allow none to a process that has another profile stacked on theirs. That befalls a
// whole container under crun, and an engine exec from Linux 6.17.
func CheckSignals() error {
	// AppArmor lets signal 0 through. Go's runtime takes SIGURG as a hint, and nothing more.
	err := syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGURG)
	if err == nil {
		return nil
	}
	label, _ := os.ReadFile("/proc/self/attr/current")
	// The host knows this failure by the words "may not send signals".
	return fmt.Errorf("processes may not send signals under the security profile %q (%w), so no command could be ended",
		bytes.TrimRight(label, "\n\x00"), err)
}

// canSwitch reports whether the guest can become another user, as it did in Shield.
func canSwitch() bool { return os.Getuid() == shieldUID }

// CanBe says why the guest cannot act as u, if it cannot.
func CanBe(u User) error {
	if canSwitch() || u.isSelf() {
		return nil
	}
	return fmt.Errorf("this sandbox runs everything as uid %d and cannot act as uid %d, gid %d; leave the user out, or make a sandbox without host_user", os.Geteuid(), u.UID, u.GID)
}

// As calls f on a thread that has u's rights and no others. Calls do not nest.
func As(u User, f func() error) error {
	if !canSwitch() {
		if err := CanBe(u); err != nil {
			return err
		}
		return f()
	}
	// The syscall package's own functions would change every thread.
	setIDs := func(call uintptr, real, effective, saved uint32) syscall.Errno {
		_, _, errno := syscall.RawSyscall(call, uintptr(real), uintptr(effective), uintptr(saved))
		return errno
	}
	setGroups := func(groups []uint32) {
		syscall.RawSyscall(syscall.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
	}
	self := Self()
	groups, _ := os.Getgroups()
	for _, gid := range groups {
		self.Groups = append(self.Groups, uint32(gid))
	}

	runtime.LockOSThread()
	defer func() {
		const keep = ^uint32(0)
		setIDs(syscall.SYS_SETRESUID, keep, 0, keep) // the saved uid is the way back
		setGroups(self.Groups)
		// A thread that is not restored stays locked, and ends with its goroutine.
		if setIDs(syscall.SYS_SETRESGID, self.GID, self.GID, self.GID) == 0 && setIDs(syscall.SYS_SETRESUID, shieldUID, 0, shieldUID) == 0 {
			runtime.UnlockOSThread()
		}
	}()
	setGroups(u.Groups)
	errno := setIDs(syscall.SYS_SETRESGID, u.GID, u.GID, u.GID)
	if errno == 0 {
		errno = setIDs(syscall.SYS_SETRESUID, u.UID, u.UID, 0)
	}
	if errno != 0 {
		return fmt.Errorf("cannot act as uid %d, gid %d: %w", u.UID, u.GID, errno)
	}
	return f()
}
