//go:build linux

package proc

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A container cannot write to its own cgroup, so a freeze is made of signals. A
// shell or tmux would react to a child that stops. So a process gets SIGSTOP only
// once its parent has stopped, and gets SIGCONT before its parent does.

// gVisor sends SIGHUP to a whole process group if one member is reaped while another
// is stopped, which Linux does only as the group becomes orphaned. So there a group is
// stopped, and continued, by one signal.
var inGVisor = sync.OnceValue(func() bool {
	version := readWhole("/proc/version")
	return strings.Contains(version, "gvisor") || strings.Contains(version, "Sun Jan 10 15:06:54 PST 2016")
})

// stopWait is how long the processes have to stop.
const stopWait = 10 * time.Second

// A freezer keeps what the freezes that overlap have in common.
type freezer struct {
	mu      sync.Mutex
	holders int
	stopped []Entry // what was sent SIGSTOP, parents first; a negative PID is a group, as for kill
}

// Freeze stops every process of the container but the guest's own, and returns
// once all of their threads have stopped. Until thaw is called, p starts and
// signals nothing. After an error nothing is left stopped.
func (p *Parent) Freeze(ctx context.Context) (thaw func(), err error) {
	p.gate.Close()
	if err := p.gate.Drain(ctx); err != nil {
		p.gate.Open()
		return nil, err
	}
	p.freezer.mu.Lock()
	p.freezer.holders++
	err = p.stopAll(ctx)
	p.freezer.mu.Unlock()
	if err != nil {
		p.thaw()
		return nil, err
	}
	return sync.OnceFunc(p.thaw), nil
}

// Frozen reports whether a freeze is on, or is stopping the processes now.
func (p *Parent) Frozen() bool {
	if !p.gate.TryEnter() {
		return true
	}
	p.gate.Leave()
	return false
}

// AfterFunc is [time.AfterFunc], but does not count the time spent frozen.
func (p *Parent) AfterFunc(wait time.Duration, f func()) (stop func() bool) {
	return p.gate.AfterFunc(wait, f)
}

func (p *Parent) thaw() {
	defer p.gate.Open()
	f := &p.freezer
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.holders--; f.holders > 0 {
		return
	}
	buf := make([]byte, 4<<10)
	for _, was := range slices.Backward(f.stopped) {
		if was.PID < 0 {
			p.send([]Entry{was}, syscall.SIGCONT)
			continue
		}
		// The kernel may have killed it, and given its number to another.
		if now, ok := readEntry(was.PID, buf); ok && now.Started == was.Started {
			p.send([]Entry{now}, syscall.SIGCONT)
		}
	}
	f.stopped = nil
}

// stopAll works in rounds, because a process can fork until it has stopped.
func (p *Parent) stopAll(ctx context.Context) error {
	f := &p.freezer
	c := census{parent: p, mounts: mountIDs(self), ours: map[int]bool{}, buf: make([]byte, 4<<10)}
	signalled := map[Entry]bool{}
	var apart map[int]bool
	deadline := time.Now().Add(stopWait)
	for round := 0; ctx.Err() == nil; round++ {
		running, stopped, complete, err := c.take()
		if err != nil || complete && len(running) == 0 {
			return err
		}
		var next []Entry
		for _, e := range running {
			if _, parentRuns := running[e.Parent]; !parentRuns {
				next = append(next, e)
			}
		}
		targets := next
		if inGVisor() {
			if round == 0 {
				apart = groupsToKeepApart(stopped)
			}
			targets = wholeGroups(next, running, apart)
		}
		for _, e := range targets {
			if key := (Entry{PID: e.PID, UID: e.UID}); !signalled[key] {
				signalled[key] = true
				f.stopped = append(f.stopped, e)
			}
		}
		// A group's signal can stop the child of a vfork before its exec, and the parent
		// cannot stop until then. So a group that is slow to stop runs for a moment.
		if inGVisor() && round%16 == 15 {
			p.send(targets, syscall.SIGCONT)
		} else {
			p.send(targets, syscall.SIGSTOP)
		}
		if time.Now().After(deadline) {
			return stopFailure(next)
		}
		time.Sleep(time.Duration(min(round, 20)) * time.Millisecond / 4)
	}
	return context.Cause(ctx)
}

// groupsToKeepApart returns the groups that cannot be signalled as a whole: the guest's
// own, those that mean something else to kill, and those of processes that are to stay
// stopped.
func groupsToKeepApart(stopped []Entry) map[int]bool {
	groups := map[int]bool{0: true, 1: true, syscall.Getpgrp(): true}
	for _, e := range stopped {
		groups[e.Group] = true
	}
	return groups
}

// wholeGroups puts each process's group in its place, once for each user in the group.
func wholeGroups(next []Entry, running map[int]Entry, apart map[int]bool) (targets []Entry) {
	for _, e := range next {
		if apart[e.Group] {
			targets = append(targets, e)
			continue
		}
		for _, member := range running {
			group := Entry{PID: -e.Group, UID: member.UID, GID: member.GID}
			if member.Group == e.Group && !slices.Contains(targets, group) {
				targets = append(targets, group)
			}
		}
	}
	return targets
}

func stopFailure(running []Entry) error {
	if len(running) == 0 {
		return fmt.Errorf("cannot hold the sandbox still: new processes kept appearing for %v; end what starts them, and try again", stopWait)
	}
	e := running[0]
	name := strings.TrimSpace(readWhole("/proc/" + strconv.Itoa(e.PID) + "/comm"))
	why := "it may be waiting in the kernel, for a disk or for a child of vfork"
	if CanBe(User{UID: e.UID, GID: e.GID}) != nil {
		why = fmt.Sprintf("it runs as uid %d, whom this sandbox cannot signal", e.UID)
	}
	return fmt.Errorf("cannot hold the sandbox still: process %d (%q) has not stopped after %v; %s; end it, or try again later",
		e.PID, name, stopWait, why)
}

// A census finds the container's processes, in a PID namespace that the container
// may share with others.
type census struct {
	parent *Parent
	mounts []string     // the ids of the container's mounts
	ours   map[int]bool // for each pid of the last listing, whether it is the container's
	buf    []byte
}

// take returns the container's processes that have yet to stop, by pid, and those that
// have stopped. The answer is complete unless there were new pids, each of which may
// have forked since the listing.
func (c *census) take() (running map[int]Entry, stopped []Entry, complete bool, err error) {
	names, err := readNames("/proc", c.buf)
	if err != nil {
		return nil, nil, false, fmt.Errorf("cannot list the sandbox's processes: %w", err)
	}
	known := c.ours
	c.ours, complete = map[int]bool{}, true
	var live []Entry
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		// The kernel lets nothing in a namespace stop its PID 1.
		if err != nil || pid == self || pid == 1 {
			continue
		}
		ours, seen := known[pid]
		c.ours[pid], complete = ours, complete && seen
		if seen && !ours {
			continue
		}
		if e, ok := readEntry(pid, c.buf); ok {
			live = append(live, e)
		} else {
			c.ours[pid], complete = false, false // it has ended, and may have left a child
		}
	}
	c.classify(live)
	running = map[int]Entry{}
	for _, e := range live {
		switch {
		case !c.ours[e.PID]:
		case c.hasStopped(e.PID):
			stopped = append(stopped, e)
		case !c.isConnection(e.PID):
			running[e.PID] = e
		}
	}
	return running, stopped, complete, nil
}

// classify picks the processes that see one of the container's mounts. A process
// with a root or mounts of its own is known by its mark, or by its parent.
func (c *census) classify(live []Entry) {
	var doubtful []Entry
	for _, e := range live {
		if c.ours[e.PID] {
			continue
		}
		if ids := mountIDs(e.PID); len(ids) > 0 && slices.Contains(c.mounts, ids[0]) {
			c.ours[e.PID] = true
		} else {
			doubtful = append(doubtful, e)
		}
	}
	c.parent.readMarks(doubtful)
	for found := true; found; {
		found = false
		for _, e := range doubtful {
			if !c.ours[e.PID] && (c.ours[e.Parent] || c.parent.Owns(e.Mark)) {
				c.ours[e.PID], found = true, true
			}
		}
	}
}

// mountIDs lists the mounts that a process sees. No two mount namespaces have an
// id in common, and anyone may read them, unlike /proc/PID/ns/mnt.
func mountIDs(pid int) (ids []string) {
	for line := range strings.Lines(readWhole("/proc/" + strconv.Itoa(pid) + "/mountinfo")) {
		id, _, _ := strings.Cut(line, " ")
		ids = append(ids, id)
	}
	return ids
}

// hasStopped reports whether no thread of a process can run.
func (c *census) hasStopped(pid int) bool {
	dir := "/proc/" + strconv.Itoa(pid) + "/task/"
	threads, err := readNames(dir, c.buf)
	for _, thread := range threads {
		stat, _ := readSmall(dir+thread+"/stat", c.buf)
		if f := statFields(stat); len(f) == 0 || !strings.Contains("TtZX", f[0]) {
			return false
		}
	}
	return err == nil
}

// isConnection reports whether a process is the guest's own end of a host's stream.
func (c *census) isConnection(pid int) bool {
	argv, _ := readSmall("/proc/"+strconv.Itoa(pid)+"/cmdline", c.buf)
	return argv == wire.Program+"\x00connect\x00"
}
