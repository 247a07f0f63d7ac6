package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A leaseAPI is the API server's handling of one Lease.
type leaseAPI struct {
	mu           sync.Mutex
	holder       string // "" if there is no Lease
	uid, version int
	seconds      int
}

func (a *leaseAPI) set(holder string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.holder, a.uid, a.version = holder, a.uid+1, a.version+1
}

func (a *leaseAPI) serve(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var body struct {
		Spec struct {
			HolderIdentity       string
			LeaseDurationSeconds int
		}
		Preconditions metadata
	}
	var patch []struct{ Value string }
	if r.Method == http.MethodPatch {
		json.NewDecoder(r.Body).Decode(&patch)
	} else if r.Body != nil {
		json.NewDecoder(r.Body).Decode(&body)
	}
	switch need := body.Preconditions; {
	case r.Method == http.MethodPost && a.holder != "":
		refuse(w, apierrors.NewAlreadyExists(kind("leases"), "a"))
		return
	case r.Method == http.MethodPost:
		a.holder, a.uid, a.version = body.Spec.HolderIdentity, a.uid+1, a.version+1
		a.seconds = body.Spec.LeaseDurationSeconds
	case a.holder == "":
		refuse(w, apierrors.NewNotFound(kind("leases"), "a"))
		return
	case r.Method == http.MethodPatch && patch[0].Value != a.holder:
		refuse(w, apierrors.NewInvalid(schema.GroupKind{}, "a", nil))
		return
	case r.Method == http.MethodPatch:
		a.version++
	case need.UID != "" && need.UID != fmt.Sprint(a.uid), need.ResourceVersion != "" && need.ResourceVersion != fmt.Sprint(a.version):
		refuse(w, apierrors.NewConflict(kind("leases"), "a", errors.New("a precondition failed")))
		return
	case r.Method == http.MethodDelete:
		a.holder = ""
	}
	fmt.Fprintf(w, `{"metadata": {"name": "a", "uid": "%d", "resourceVersion": "%d"}, "spec": {"leaseDurationSeconds": %d}}`,
		a.uid, a.version, a.seconds)
}

func mustLock(ctx context.Context, t *testing.T, c *cluster) (held context.Context, unlock func()) {
	t.Helper()
	held, unlock, err := c.Lock(ctx, "a")
	if err != nil {
		t.Fatal(err)
	}
	return held, unlock
}

func wantLocked(t *testing.T, c *cluster, when string, want bool) {
	t.Helper()
	if got, err := c.Locked(t.Context(), "a"); got != want || err != nil {
		t.Errorf("%s, Locked is %v, %v", when, got, err)
	}
}

func TestALiveHolderKeepsItsLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := inMemory(new(leaseAPI).serve)
		wantLocked(t, c, "at first", false)
		ctx, giveUp := context.WithCancel(t.Context())
		held, unlock := mustLock(ctx, t, c)
		waiting, cancel := context.WithTimeout(t.Context(), 4*leaseDuration)
		defer cancel()
		if _, _, err := c.Lock(waiting, "a"); !errors.Is(err, context.DeadlineExceeded) || held.Err() != nil {
			t.Errorf("a second client got %v, and the first %v", err, context.Cause(held))
		}
		giveUp()
		if held.Err() == nil {
			t.Error("held outlives the caller's context")
		}
		wantLocked(t, c, "while a holder that gave up cleans up", true)
		unlock()
		wantLocked(t, c, "after unlock", false)
	})
}

func TestAHolderThatIsCutOffStopsBeforeAnotherStarts(t *testing.T) {
	for name, failure := range map[string]http.HandlerFunc{
		"refused":    func(w http.ResponseWriter, _ *http.Request) { refuse(w, apierrors.NewServiceUnavailable("down")) },
		"unanswered": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		synctest.Test(t, func(t *testing.T) {
			var api leaseAPI
			var cutOff atomic.Bool
			held, unlock := mustLock(t.Context(), t, inMemory(func(w http.ResponseWriter, r *http.Request) {
				if cutOff.Load() {
					failure(w, r)
				} else {
					api.serve(w, r)
				}
			}))
			cutOff.Store(true)
			time.Sleep(renewDeadline / 2)
			cutOff.Store(name == "unanswered")
			time.Sleep(renewDeadline / 4)
			if held.Err() != nil {
				t.Errorf("%s: a short outage lost the lock", name)
			}

			cutOff.Store(true)
			other := inMemory(api.serve)
			_, unlockOther := mustLock(t.Context(), t, other)
			defer unlockOther()
			if cause := context.Cause(held); !errors.Is(cause, errLockExpired) {
				t.Errorf("%s: when another client had the lock, the first had %v", name, cause)
			}
			cutOff.Store(false)
			unlock()
			wantLocked(t, other, "after the first client's late unlock", true)
		})
	}
}

func TestAHolderLearnsThatItsLeaseWasTaken(t *testing.T) {
	for _, taker := range []string{"another", ""} {
		synctest.Test(t, func(t *testing.T) {
			var api leaseAPI
			held, unlock := mustLock(t.Context(), t, inMemory(api.serve))
			defer unlock()
			api.set(taker)
			time.Sleep(renewInterval + time.Second)
			if cause := context.Cause(held); cause != errLockTaken {
				t.Errorf("with the holder %q, the cause is %v", taker, cause)
			}
		})
	}
}

func TestADeadHoldersLeaseIsNotLocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := leaseAPI{holder: "dead"}
		wantLocked(t, inMemory(api.serve), "with a dead holder", false)
		if api.holder != "" {
			t.Error("the expired Lease is left")
		}
	})
}

func TestALockThatWasSlowToGetIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api leaseAPI
		began := time.Now()
		held, unlock := mustLock(t.Context(), t, inMemory(func(w http.ResponseWriter, r *http.Request) {
			if time.Since(began) < leaseDuration {
				refuse(w, apierrors.NewTooManyRequests("busy", 4))
			} else {
				api.serve(w, r)
			}
		}))
		defer unlock()
		time.Sleep(leaseDuration)
		if held.Err() != nil {
			t.Error(context.Cause(held))
		}
	})
}

func TestASlowServerDoesNotCostTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api leaseAPI
		held, unlock := mustLock(t.Context(), t, inMemory(func(w http.ResponseWriter, r *http.Request) {
			if sleep(r.Context(), renewDeadline-renewInterval-time.Second) == nil {
				api.serve(w, r)
			}
		}))
		defer unlock()
		time.Sleep(4 * leaseDuration)
		if held.Err() != nil {
			t.Error(context.Cause(held))
		}
	})
}
