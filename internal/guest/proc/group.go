//go:build linux

package proc

import (
	"slices"
	"syscall"
)

// SignalGroup signals the process group that root leads, whoever its members
// run as. After SIGKILL it returns once they are gone.
func (p *Parent) SignalGroup(root *Process, signal syscall.Signal) {
	members := func(all []Entry) []Entry {
		return slices.DeleteFunc(all, func(e Entry) bool {
			// Once root has been reaped, its number could be another's.
			if e.Session != root.PID || !root.Alive() && e.Mark != root.Mark && e.Mark != 0 && e.Mark != Erased {
				return true
			}
			group, _ := syscall.Getpgid(e.PID)
			return group != root.PID
		})
	}
	if signal == syscall.SIGKILL {
		p.EndAll(members, 0)
		return
	}
	p.gate.Enter(nil)
	defer p.gate.Leave()
	p.send(members(p.Scan()), signal)
}
