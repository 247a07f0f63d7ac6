package warm

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A maker makes numbers, each in a second of the test's clock.
type maker struct {
	mu              sync.Mutex
	tries, failures int
	fail            bool
	stale           int // this number and those below it
	made, discarded []int
}

func (m *maker) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *maker) pool(t *testing.T, size int) *Pool[int] {
	p := New(t.Context(), Options[int]{
		Size: size,
		Make: func(context.Context) (n int, err error) {
			m.locked(func() { m.tries++ })
			time.Sleep(time.Second)
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.fail {
				return 0, errors.New("failed")
			}
			m.made = append(m.made, len(m.made)+1)
			return len(m.made), nil
		},
		Discard: func(n int) error { m.locked(func() { m.discarded = append(m.discarded, n) }); return nil },
		Fresh:   func(n int) (fresh bool) { m.locked(func() { fresh = n > m.stale }); return fresh },
		Failed:  func(error) { m.locked(func() { m.failures++ }) },
	})
	t.Cleanup(func() { p.Close() })
	return p
}

func TestEachItemIsTakenOrDiscardedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m maker
		p := m.pool(t, 10)
		<-p.Full()
		var taken []int
		var takers sync.WaitGroup
		for i := range 200 {
			takers.Go(func() {
				time.Sleep(time.Duration(i/4) * 100 * time.Millisecond)
				if n, ok := p.Take(); ok {
					m.locked(func() { taken = append(taken, n) })
				}
			})
		}
		takers.Wait()
		p.Close() // with some being made
		if all := slices.Sorted(slices.Values(slices.Concat(taken, m.discarded))); !slices.Equal(all, m.made) || len(taken) <= 10 {
			t.Errorf("made %v, took %v, discarded %v", m.made, taken, m.discarded)
		}
	})
}

func TestRefillWaitsForTheTaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m maker
		p := m.pool(t, 2)
		<-p.Full()
		p.Take()
		time.Sleep(calm - 1)
		m.locked(func() {
			if m.tries != 2 {
				t.Error("the refill has begun")
			}
		})
		if time.Sleep(2 * time.Second); p.Len() != 2 {
			t.Error("the pool has not refilled")
		}
	})
}

func TestStaleItemsAreReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m maker
		p := m.pool(t, 2)
		<-p.Full()
		m.locked(func() { m.stale = 2 })
		time.Sleep(2 * checkEvery)
		m.locked(func() { m.stale = 3 })
		if n, _ := p.Take(); n != 4 {
			t.Errorf("took %d", n)
		}
	})
}

func TestFailuresSlowTheRefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := maker{fail: true}
		p := m.pool(t, 5)
		for range 600 {
			p.Take()
			time.Sleep(100 * time.Millisecond)
		}
		m.locked(func() {
			if m.fail = false; m.failures < 2 || m.failures > 7 {
				t.Errorf("%d failures in a minute", m.failures)
			}
		})
		<-p.Full()
	})
}
