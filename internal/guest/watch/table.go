//go:build linux

package watch

import (
	"fmt"
	"io/fs"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// maxWatchers is well within the 128 that Linux gives a uid on the whole host.
const maxWatchers = 32

// A Table keeps watchers by id. The zero Table is empty.
type Table struct {
	mu  sync.Mutex
	all map[string]*Watcher
}

// Add takes charge of w. If the table is full, it closes w.
func (t *Table) Add(id string, w *Watcher) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.all) >= maxWatchers {
		w.Close()
		return fmt.Errorf("the sandbox is at its limit of %d watchers; stop one first", maxWatchers)
	}
	if t.all == nil {
		t.all = map[string]*Watcher{}
	}
	t.all[id] = w
	return nil
}

// Find returns the watcher with that id.
func (t *Table) Find(id string) (*Watcher, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.all[id]; w != nil {
		return w, nil
	}
	return nil, wire.Failure(fs.ErrNotExist, fmt.Sprintf("watcher with id %q not found; watch the directory again", id))
}

// Remove closes and forgets a watcher.
func (t *Table) Remove(id string) error {
	w, err := t.Find(id)
	if err != nil {
		return err
	}
	w.Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.all, id)
	return nil
}
