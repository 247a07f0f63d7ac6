//go:build linux

package watch

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, recursive bool) *Watcher {
	t.Chdir(t.TempDir())
	w, err := New(proc.Self(), ".", recursive, false)
	must(t, err)
	t.Cleanup(w.Close)
	return w
}

// until returns the events up to the one that is wanted, and any that came with it.
func until(t *testing.T, w *Watcher, want string) (seen []string) {
	t.Helper()
	for !slices.Contains(seen, want) {
		select {
		case <-w.News():
		case <-time.After(time.Minute):
			t.Fatalf("%q never came after %q", want, seen)
		}
		events, err := w.Take()
		must(t, err)
		for _, e := range events {
			seen = append(seen, e.Change+" "+string(e.Name))
		}
	}
	return seen
}

func TestChangesComeInOrder(t *testing.T) {
	w := start(t, false)
	must(t, os.WriteFile("a", []byte("x"), 0o600))
	must(t, os.Chmod("a", 0o644))
	must(t, os.Rename("a", "b"))
	must(t, os.Remove("b"))
	want := []string{"create a", "write a", "chmod a", "rename a", "create b", "remove b"}
	if seen := until(t, w, "remove b"); !slices.Equal(seen, want) {
		t.Errorf("the events are %q", seen)
	}
}

func TestOnlyARecursiveWatcherFollowsNewDirectories(t *testing.T) {
	for _, recursive := range []bool{false, true} {
		w := start(t, recursive)
		must(t, os.MkdirAll("a/b/c", 0o755))
		must(t, os.Mkdir("last", 0o755))
		if seen := until(t, w, "create last"); slices.Contains(seen, "create a/b/c") != recursive {
			t.Errorf("with recursive %t the events are %q", recursive, seen)
		}
	}
}

func TestARemovedWatcherIsClosedAndForgotten(t *testing.T) {
	var table Table
	w := start(t, false)
	must(t, table.Add("id", w))
	must(t, table.Remove("id"))
	<-w.News()
	if _, err := w.Take(); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("Take gave %v", err)
	}
	if _, err := table.Find("id"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Find gave %v", err)
	}
}
