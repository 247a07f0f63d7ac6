//go:build linux

package proc

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"runtime"
	"sync"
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
	switch {
	case u.isSelf() || canSwitch() && canSetGroups():
		return nil
	case os.Geteuid() == 0:
		return fmt.Errorf("this sandbox lacks the capability SETUID or SETGID, and cannot act as uid %d, gid %d; leave the user out, or add both in extra_args", u.UID, u.GID)
	}
	return fmt.Errorf("this sandbox runs everything as uid %d and cannot act as uid %d, gid %d. To install packages, build them into the image, "+
		"or make a sandbox without host_user: what root makes under mount_cwd becomes yours there too", os.Geteuid(), u.UID, u.GID)
}

var canSetGroups = sync.OnceValue(func() bool { return capabilities("CapPrm")&(1<<capSetGID) != 0 })

// Bystander is a user that the guest can act as, and that nothing else runs as if that can be.
func Bystander() User {
	if canSwitch() && canSetGroups() {
		return User{UID: shieldUID, GID: shieldUID}
	}
	return Self()
}

// Become makes the whole process u's, for good.
func Become(u User) error {
	var groups []int
	for _, gid := range u.Groups {
		groups = append(groups, int(gid))
	}
	if err := cmp.Or(syscall.Setgroups(groups), syscall.Setgid(int(u.GID)), syscall.Setuid(int(u.UID))); err != nil {
		return fmt.Errorf("cannot become uid %d, gid %d: %w", u.UID, u.GID, err)
	}
	return nil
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
