package audit

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

func small(t *testing.T, limit int64) Log {
	l := In(t.TempDir())
	l.limit = limit
	return l
}

func ports(t *testing.T, l Log) (ports []int) {
	for e, err := range l.Entries(t.Context(), false) {
		if err != nil {
			t.Fatal(err)
		}
		ports = append(ports, e.Port)
	}
	return ports
}

func TestManyWritersLoseNothingAcrossARotation(t *testing.T) {
	const writers, each = 8, 100
	l := small(t, writers*each*100)
	var all sync.WaitGroup
	for w := range writers {
		all.Go(func() {
			for i := range each {
				if err := l.Append(Entry{Sandbox: strconv.Itoa(w), Port: w*each + i}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	if _, err := os.Stat(l.older()); err != nil {
		t.Fatal(err)
	}
	if got := slices.Compact(slices.Sorted(slices.Values(ports(t, l)))); len(got) != writers*each {
		t.Errorf("read %d entries of %d", len(got), writers*each)
	}
}

func TestLogIsBounded(t *testing.T) {
	l := small(t, 1000)
	for i := range 200 {
		l.Append(Entry{Port: i})
	}
	var size int64
	files, _ := filepath.Glob(l.path + "*")
	for _, file := range files {
		info, _ := os.Stat(file)
		size += info.Size()
	}
	if got := ports(t, l); size > 2400 || !slices.IsSorted(got) || got[len(got)-1] != 199 {
		t.Errorf("%d bytes hold %v", size, got)
	}
}

func TestDamagedLinesAreSkipped(t *testing.T) {
	l := small(t, 1<<20)
	if got := ports(t, l); got != nil {
		t.Errorf("an absent log holds %v", got)
	}
	os.WriteFile(l.path, append(make([]byte, 100<<10), "\n{}\n{\"version\":1,\"po"...), 0o600)
	l.Append(Entry{Port: 7})
	if got := ports(t, l); !slices.Equal(got, []int{7}) {
		t.Errorf("got %v", got)
	}
}

func TestFollowAcrossRotations(t *testing.T) {
	l := small(t, 300)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	const last = 10
	next := 0
	l.Append(Entry{})
	for e, err := range l.Entries(ctx, true) {
		if err != nil || e.Port != next {
			t.Fatalf("got %d, %v, want %d", e.Port, err, next)
		}
		if next++; next > last {
			cancel()
		} else {
			l.Append(Entry{Port: next})
		}
	}
	if next != last+1 {
		t.Errorf("stopped at %d", next)
	}
}

func TestControlsAreEscapedInTheFile(t *testing.T) {
	l, path := In(t.TempDir()), "/\u009b2J\u202e"
	if err := l.Append(Entry{Path: path}); err != nil {
		t.Fatal(err)
	}
	if file, _ := os.ReadFile(l.Path()); !strings.Contains(string(file), `"path":"/\u009b2J\u202e"`) {
		t.Errorf("the file has %q", file)
	}
}
