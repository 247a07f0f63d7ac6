//go:build linux

package watch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
)

const (
	// settleTime lets a program that makes a file set its owner first.
	settleTime = 20 * time.Millisecond
	// sweepPause spaces out the sweeps of a directory that cannot be watched.
	sweepPause = 500 * time.Millisecond
	// clockSlack covers file systems whose times are coarse.
	clockSlack = 2 * time.Second
	// maxMade bounds the new files that a Giver remembers.
	maxMade = 1 << 16
)

// A Giver gives the files that root makes in a directory of the host's to the host's
// user, who could not otherwise change or delete them. It leaves alone what was there
// before, and what belongs to another user, such as a database's files.
type Giver struct {
	Root     string
	Skip     []string // relative paths to leave alone, with all that is under them
	UID, GID int
	// Since is when the sandbox began. No file that is older is touched.
	Since time.Time

	mu    sync.Mutex // held during a sweep
	swept time.Time  // when the last whole sweep began
}

// Run gives files away as they are made, until stop is closed.
func (g *Giver) Run(stop <-chan struct{}) {
	for {
		// The watches are charged to the guest's own uid, so they take none from anyone's editor.
		w, err := New(proc.Bystander(), g.Root, true, false)
		g.Sweep()
		if err == nil {
			g.follow(w, stop)
			w.Close()
		}
		select {
		case <-stop:
			return
		case <-time.After(sweepPause):
		}
	}
}

// follow returns when the watcher has missed a change.
func (g *Giver) follow(w *Watcher, stop <-chan struct{}) {
	made := map[string]bool{}
	for {
		select {
		case <-stop:
			return
		case <-w.News():
		}
		time.Sleep(settleTime)
		events, err := w.Take()
		if err != nil {
			return
		}
		if len(made) > maxMade {
			clear(made)
		}
		for _, e := range events {
			name := string(e.Name)
			switch e.Change {
			case "create":
				made[name] = true
				g.give(name, true)
				g.sweepMoved(name)
			case "chmod":
				g.give(name, made[name])
			}
		}
	}
}

// sweepMoved covers a directory that was filled and renamed before it could be watched.
// The watcher reports nothing of what such a directory holds.
func (g *Giver) sweepMoved(name string) {
	if info, err := os.Lstat(filepath.Join(g.Root, name)); err == nil && info.IsDir() {
		g.sweep(name, g.Since)
	}
}

// Sweep looks through the whole directory for what is still to be given away.
func (g *Giver) Sweep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	began := time.Now()
	g.sweep(".", g.swept.Add(-clockSlack))
	g.swept = began
}

// sweep gives away the new files under dir. A directory that has not changed since
// the given time has none, so its files need no look.
func (g *Giver) sweep(dir string, since time.Time) {
	var stat syscall.Stat_t
	path := filepath.Join(g.Root, dir)
	if g.skips(dir) || syscall.Lstat(path, &stat) != nil {
		return
	}
	changed := !before(stat.Ctim, since) && !before(stat.Ctim, g.Since)
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		if changed {
			g.give(name, false)
		}
		if entry.IsDir() {
			g.sweep(name, since)
		}
	}
}

// give gives away one file, if it is new. seenMade says that the watcher saw it being made.
func (g *Giver) give(name string, seenMade bool) {
	var file, parent syscall.Stat_t
	path := filepath.Join(g.Root, name)
	if name == "." || g.skips(name) || syscall.Lstat(path, &file) != nil || int(file.Uid) == g.UID || before(file.Ctim, g.Since) {
		return
	}
	// As root, tar gives a file the time and the owner that it has in the archive.
	extracted := seenMade && before(file.Mtim, g.Since)
	if file.Uid != 0 && (!extracted || proc.ReadAccounts().Has(file.Uid)) {
		return
	}
	gid := g.GID
	if syscall.Lstat(filepath.Dir(path), &parent) == nil && parent.Mode&syscall.S_ISGID != 0 && parent.Gid != 0 {
		gid = int(parent.Gid)
	}
	syscall.Lchown(path, g.UID, gid)
}

func (g *Giver) skips(name string) bool {
	return slices.ContainsFunc(g.Skip, func(skip string) bool { return strings.HasPrefix(name+"/", skip+"/") })
}

func before(t syscall.Timespec, than time.Time) bool { return time.Unix(t.Unix()).Before(than) }
