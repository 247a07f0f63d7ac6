//go:build linux

package proc

import (
	"slices"
	"strconv"
	"syscall"
	"unsafe"
)

// A Mark tells the descendants of one process from all others, however they
// detach. It is kept in hard resource limits that the kernel does not
// enforce: children inherit it through setsid, exec and a change of user, and
// cannot raise it. Unlike a subreaper, it needs no process to stay alive, and
// it works under gVisor. Zero is no mark.
type Mark uint64

// markBase is far above any limit that someone means.
const markBase = 1 << 50

// Erased is the mark of a process that has lowered every limit that held its own.
const Erased Mark = markBase

// markLimits are RLIMIT_LOCKS and RLIMIT_RSS. gVisor can set only the second.
var markLimits = [...]uintptr{10, 5}

// prlimit must be called as the user of pid.
func prlimit(pid int, resource uintptr, set, get *syscall.Rlimit) error {
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(pid), resource,
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// set puts the mark in each limit, so that a command may lower one for its own reasons.
func (m Mark) set(pid int) {
	value := markBase + uint64(m)
	for _, resource := range markLimits {
		prlimit(pid, resource, &syscall.Rlimit{Cur: value, Max: value}, nil)
	}
}

func markOf(pid int) (mark Mark) {
	for _, resource := range markLimits {
		var limit syscall.Rlimit
		switch err := prlimit(pid, resource, nil, &limit); {
		case err != nil:
		case limit.Max <= markBase:
			mark = Erased
		case limit.Max < 2*markBase:
			return Mark(limit.Max - markBase)
		}
	}
	return mark
}

// erasingShows is false in a container that was started with one of markLimits low.
var erasingShows = markOf(self) != Erased

// Begin records which processes exist before p is given a command.
func (p *Process) Begin() {
	names, _ := readNames("/proc", make([]byte, 4<<10))
	p.earlier.Store(&names)
}

// mayBeOrphanOf reports whether e has erased its mark, has been adopted by the
// guest, and is newer than root's command. Nothing then says whose it is, and it is
// taken for root's so that no command can hide a process from its own timeout.
func (p *Parent) mayBeOrphanOf(root *Process, e Entry) bool {
	return erasingShows && e.Mark == Erased && e.Parent == self && !p.started(e.PID) &&
		!slices.Contains(*root.earlier.Load(), strconv.Itoa(e.PID))
}

// Owns reports whether the mark is one that p gave out.
func (p *Parent) Owns(m Mark) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return m > p.firstMark && m <= p.lastMark
}
