//go:build linux

// Package watch collects the changes under a directory, with inotify.
package watch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/files"
	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// maxEvents is how many events wait for a host that is slow to take them.
const maxEvents = 1 << 15

var errOverflow = errors.New("changes came faster than they were read, and some were missed; watch the directory again")

// The inotify events that make each change.
const (
	created = syscall.IN_CREATE | syscall.IN_MOVED_TO
	renamed = syscall.IN_MOVED_FROM | syscall.IN_MOVE_SELF
	removed = syscall.IN_DELETE | syscall.IN_DELETE_SELF
	watched = created | renamed | removed | syscall.IN_MODIFY | syscall.IN_ATTRIB
)

// A Watcher collects the changes under a directory, until it is closed.
type Watcher struct {
	file                *os.File
	root                string
	recursive, describe bool
	dirs                map[int32]string // relative to root, by watch descriptor
	news                chan struct{}

	mu      sync.Mutex // guards what follows
	events  []wire.Event
	failure error
}

// New watches root, and with recursive the directories under it. With describe,
// events carry an Entry. The watches count against the limits of user.
func New(user proc.User, root string, recursive, describe bool) (*Watcher, error) {
	var fd int
	// The kernel charges the watches to whoever makes this call.
	err := proc.As(user, func() (err error) {
		fd, err = syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot watch %s: %v; stop another watcher, or raise fs.inotify.max_user_instances on the host", root, err)
	}
	w := &Watcher{
		file: os.NewFile(uintptr(fd), "inotify"), root: root, recursive: recursive, describe: describe,
		dirs: map[int32]string{}, news: make(chan struct{}, 1),
	}
	if err := w.add(".", false); err != nil {
		w.file.Close()
		return nil, err
	}
	go func() {
		w.fail(w.read())
		w.file.Close()
	}()
	return w, nil
}

// Close stops the watching.
func (w *Watcher) Close() { w.file.Close() }

// News receives a value when Take may have something to return.
func (w *Watcher) News() <-chan struct{} { return w.news }

// Take returns the events since the last call. A failure comes once they are all out.
func (w *Watcher) Take() ([]wire.Event, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.events
	w.events = nil
	if len(events) == 0 {
		return nil, w.failure
	}
	if w.failure != nil {
		w.announce()
	}
	return events, nil
}

// add watches a directory. If it is new, what got into it first is reported.
func (w *Watcher) add(dir string, isNew bool) error {
	path := filepath.Join(w.root, dir)
	mask := uint32(watched | syscall.IN_ONLYDIR)
	if dir != "." {
		mask |= syscall.IN_DONT_FOLLOW
	}
	raw, _ := w.file.SyscallConn()
	var wd int
	var err error
	closed := raw.Control(func(fd uintptr) { wd, err = syscall.InotifyAddWatch(int(fd), path, mask) })
	switch err = cmp.Or(closed, err); {
	case err == syscall.ENOSPC:
		return fmt.Errorf("cannot watch %s: too many directories; watch fewer, or raise fs.inotify.max_user_watches on the host", path)
	case dir != "." && (err == syscall.ENOENT || err == syscall.ENOTDIR || err == syscall.EACCES):
		return nil
	case err != nil:
		return &fs.PathError{Op: "watch", Path: path, Err: err}
	}
	w.dirs[int32(wd)] = dir
	if !w.recursive {
		return nil
	}
	children, _ := os.ReadDir(path)
	for _, child := range children {
		name := filepath.Join(dir, child.Name())
		if isNew {
			w.report(name, syscall.IN_CREATE)
		}
		if child.IsDir() {
			if err := w.add(name, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

// drop stops watching a directory that has been moved, and those under it.
func (w *Watcher) drop(moved string) {
	raw, _ := w.file.SyscallConn()
	for wd, dir := range w.dirs {
		if strings.HasPrefix(dir+"/", moved+"/") {
			raw.Control(func(fd uintptr) { syscall.InotifyRmWatch(int(fd), uint32(wd)) })
			delete(w.dirs, wd)
		}
	}
}

func (w *Watcher) read() error {
	buf := make([]byte, 8<<10)
	for {
		n, err := w.file.Read(buf)
		for rest := buf[:n]; err == nil && len(rest) >= syscall.SizeofInotifyEvent; {
			order := binary.NativeEndian
			end := syscall.SizeofInotifyEvent + order.Uint32(rest[12:])
			name := bytes.TrimRight(rest[syscall.SizeofInotifyEvent:end], "\x00")
			err = w.handle(int32(order.Uint32(rest)), order.Uint32(rest[4:]), string(name))
			rest = rest[end:]
		}
		if err != nil {
			return err
		}
	}
}

func (w *Watcher) handle(wd int32, mask uint32, name string) error {
	dir, known := w.dirs[wd]
	switch {
	case mask&syscall.IN_Q_OVERFLOW != 0:
		return errOverflow
	case mask&syscall.IN_IGNORED != 0:
		delete(w.dirs, wd)
		return nil
	case !known || name == "" && dir != ".": // its parent reports that too
		return nil
	}
	name = filepath.Join(dir, name)
	w.report(name, mask)
	if !w.recursive || mask&syscall.IN_ISDIR == 0 {
		return nil
	} else if mask&created != 0 {
		return w.add(name, mask&syscall.IN_CREATE != 0)
	} else if mask&syscall.IN_MOVED_FROM != 0 {
		w.drop(name)
	}
	return nil
}

func (w *Watcher) report(name string, mask uint32) {
	event := wire.Event{Name: wire.Text(name)}
	switch {
	case mask&created != 0:
		event.Change = "create"
	case mask&renamed != 0:
		event.Change = "rename"
	case mask&removed != 0:
		event.Change = "remove"
	case mask&syscall.IN_MODIFY != 0:
		event.Change = "write"
	case mask&syscall.IN_ATTRIB != 0:
		event.Change = "chmod"
	default:
		return
	}
	if w.describe && mask&(renamed|removed) == 0 {
		if entry, err := files.Describe(filepath.Join(w.root, name), proc.ReadAccounts()); err == nil {
			event.Entry = &entry
		}
	}
	defer w.announce()
	w.mu.Lock()
	defer w.mu.Unlock()
	last := len(w.events) - 1
	switch {
	case w.failure != nil:
	case last >= 0 && w.events[last].Name == event.Name && w.events[last].Change == event.Change:
		w.events[last] = event // as the kernel merges those that nobody has read
	case len(w.events) == maxEvents:
		w.failure = errOverflow
		w.file.Close()
	default:
		w.events = append(w.events, event)
	}
}

func (w *Watcher) fail(err error) {
	defer w.announce()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failure = cmp.Or(w.failure, err)
}

func (w *Watcher) announce() {
	select {
	case w.news <- struct{}{}:
	default:
	}
}
