//go:build linux

package proc

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A Gauge reads how near the container is to its limits, from its own cgroup
// in either version's layout. What it cannot read counts as no limit.
type Gauge struct{ pids, pidsLimit, memory, memoryLimit, memoryEvents int }

// NewGauge opens the files, so that reading them later costs little.
func NewGauge() Gauge {
	open := func(names ...string) int {
		for _, name := range names {
			if fd, err := syscall.Open("/sys/fs/cgroup/"+name, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err == nil {
				return fd
			}
		}
		return -1
	}
	return Gauge{
		pids:         open("pids.current", "pids/pids.current"),
		pidsLimit:    open("pids.max", "pids/pids.max"),
		memory:       open("memory.stat", "memory/memory.stat"),
		memoryLimit:  open("memory.max", "memory/memory.limit_in_bytes"),
		memoryEvents: open("memory.events", "memory/memory.oom_control"),
	}
}

// sum adds up the values on the lines that start with one of the keys, or with
// no keys returns the file's one value. It is 0 for anything unreadable.
func sum(fd int, keys ...string) (total int64) {
	var buf [2048]byte
	size, _ := syscall.Pread(fd, buf[:], 0)
	for line := range strings.Lines(string(buf[:max(size, 0)])) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if len(keys) == 0 {
			value = key
		} else if !slices.Contains(keys, key) {
			continue
		}
		n, _ := strconv.ParseInt(value, 10, 64)
		total += n
	}
	return total
}

// Below reports whether fewer than n more threads can start.
func (g Gauge) Below(n int64) bool {
	limit := sum(g.pidsLimit)
	return limit > 0 && limit-sum(g.pids) < n
}

// MemoryLimit is in bytes, or 0.
func (g Gauge) MemoryLimit() int64 {
	if limit := sum(g.memoryLimit); limit < noLimit {
		return limit
	}
	return 0
}

// MemoryHeld is the memory that the kernel cannot take back without killing.
func (g Gauge) MemoryHeld() int64 { return sum(g.memory, "anon", "rss", "shmem") }

// Kills counts the processes that have been killed for lack of memory.
func (g Gauge) Kills() int64 { return sum(g.memoryEvents, "oom_kill") }
