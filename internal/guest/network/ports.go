//go:build linux

package network

import (
	"os"
	"slices"
	"strings"
	"sync"
)

// The guest listens only on the ports that a name is allowed on, so the kernel
// refuses any other before hutch can say why. What can be seen of that is a look-up
// that no connection follows, while the kernel's count of failed connections rises.

// maxLookups bounds the look-ups that are remembered.
const maxLookups = 4

type lookups struct {
	mu     sync.Mutex
	unused []lookup
}

// A lookup is a name that has been resolved and not yet connected to.
type lookup struct {
	name, advice string
	failures     string // the kernel's count at the time
}

func (l *lookups) add(name, advice string) {
	l.use(name)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unused = append(l.unused[max(0, len(l.unused)-maxLookups+1):], lookup{name, advice, failedConnections()})
}

func (l *lookups) use(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unused = slices.DeleteFunc(l.unused, func(old lookup) bool { return old.name == name })
}

// ExplainClosedPorts makes a notice of the host's advice on each name that a program
// seems to have tried on a port that is not allowed.
func (g *Gateway) ExplainClosedPorts() {
	g.lookups.mu.Lock()
	unused := g.lookups.unused
	g.lookups.unused = nil
	g.lookups.mu.Unlock()
	for _, l := range unused {
		if l.advice != "" && l.failures != failedConnections() {
			g.guest.Notify(l.advice)
		}
	}
}

// failedConnections returns TCP's AttemptFails counter, or "" if the kernel has none.
func failedConnections() string {
	table, _ := os.ReadFile("/proc/net/snmp")
	column := -1
	for line := range strings.Lines(string(table)) {
		switch fields := strings.Fields(line); {
		case !strings.HasPrefix(line, "Tcp:"):
		case column < 0:
			column = slices.Index(fields, "AttemptFails")
		case column < len(fields):
			return fields[column]
		}
	}
	return ""
}
