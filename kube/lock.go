package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// A lock is a Lease that its holder keeps renewing. Each client times these
// periods by itself, so the machines' clocks need not agree.
const (
	// leaseDuration is how long another client must see a Lease unchanged before
	// it takes the holder for dead. It allows for an API server that stalls, as a
	// small one does when many pods start at once.
	leaseDuration = 40 * time.Second
	// minLeaseDuration is for a Lease that states less, or nothing.
	minLeaseDuration = 15 * time.Second
	// renewDeadline is how long a holder goes on without a renewal. The rest of
	// leaseDuration is its time to stop.
	renewDeadline = 35 * time.Second
	renewInterval = 5 * time.Second
)

var (
	errLockExpired = errors.New("lost the sandbox's lock, because its Lease could not be renewed")
	errNoAnswer    = errors.New("the cluster did not answer in time")
	errLockTaken   = errors.New("lost the sandbox's lock, because another client took or deleted its Lease; try again")
)

// Lock waits for the Lease called name, and holds it until unlock is called.
// The context held ends with ctx, with unlock, or when the Lease is lost, and
// [context.Cause] then says how it was lost.
func (c *cluster) Lock(ctx context.Context, name string) (held context.Context, unlock func(), err error) {
	holder := rand.Text()
	for {
		var lease struct{ Metadata metadata }
		sent := time.Now()
		err := c.create(ctx, leases, object{
			"metadata": object{"name": name, "labels": object{labelManager: "hutch"}},
			"spec":     object{"holderIdentity": holder, "leaseDurationSeconds": leaseDuration.Seconds()},
		}, &lease)
		if err == nil {
			return c.hold(ctx, lease.Metadata, holder, sent)
		}
		if errors.Is(err, engine.ErrConflict) {
			_, err = c.Locked(ctx, name)
		}
		if ctx.Err() != nil {
			return nil, nil, ctx.Err()
		} else if err != nil {
			return nil, nil, fmt.Errorf("cannot lock the sandbox: %w", err)
		}
	}
}

// Locked reports whether a live client holds the Lease called name. If there is
// such a Lease, Locked waits until it is renewed, released or expired, which
// takes the duration that it states at most. It deletes an expired Lease, so that
// the next client need not wait again.
func (c *cluster) Locked(ctx context.Context, name string) (bool, error) {
	var version string
	var firstSeen time.Time
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var lease struct {
			Metadata metadata
			Spec     struct{ LeaseDurationSeconds int32 }
		}
		err := c.get(ctx, leases, name, &lease)
		switch {
		case err != nil:
			return false, unless(engine.ErrNotFound, err)
		case firstSeen.IsZero():
			version, firstSeen = lease.Metadata.ResourceVersion, time.Now()
		case lease.Metadata.ResourceVersion != version:
			return true, nil
		case time.Since(firstSeen) > max(minLeaseDuration, time.Duration(lease.Spec.LeaseDurationSeconds)*time.Second):
			err := c.delete(ctx, leases, name, object{"preconditions": object{"resourceVersion": version}}, nil)
			if errors.Is(err, engine.ErrConflict) {
				return true, nil // The Lease was renewed at the last moment.
			}
			return false, unless(engine.ErrNotFound, err)
		}
		if err := sleep(ctx, pause); err != nil {
			return false, err
		}
	}
}

// hold renews a Lease that was asked for at the time sent. The renewals go on
// after ctx ends, because the caller may still be cleaning up under the lock.
func (c *cluster) hold(ctx context.Context, lease metadata, holder string, sent time.Time) (context.Context, func(), error) {
	// If a busy server was slow to answer, little of the Lease's time may be left.
	// It is then counted from a renewal, which must succeed before the work begins.
	late := time.Since(sent) > renewInterval
	if late {
		sent = time.Now()
	}
	held, lose := context.WithCancelCause(ctx)
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewals sync.WaitGroup
	renewals.Go(func() { lose(c.keepRenewing(renewing, &renewals, lease.Name, holder, sent)) })
	unlock := func() {
		stop()
		renewals.Wait()
		ctx, cancel := detached(ctx)
		defer cancel()
		c.delete(ctx, leases, lease.Name, only(lease), nil) // If this fails, the Lease expires.
	}
	if late {
		if err := c.renew(held, lease.Name, holder); err != nil {
			err = cmp.Or(context.Cause(held), err)
			unlock()
			return nil, nil, fmt.Errorf("cannot lock the sandbox: %w", err)
		}
	}
	return held, unlock, nil
}

// keepRenewing holds a Lease until ctx ends or the Lease is lost, and returns why
// it stopped. It counts from when each renewal was sent, since other clients may
// see the renewal well before the answer arrives here. A renewal does not wait
// for the answer to the one before, which a busy server may take seconds to give.
func (c *cluster) keepRenewing(ctx context.Context, renewals *sync.WaitGroup, name, holder string, lastSent time.Time) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		sent time.Time
		err  error
	}
	answers := make(chan answer)
	next := time.After(renewInterval - time.Since(lastSent))
	var failure error // of the latest renewal that was answered
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(renewDeadline - time.Since(lastSent)):
			return fmt.Errorf("%w (%v); check that kubectl works, and try again", errLockExpired, cmp.Or(failure, errNoAnswer))
		case <-next:
			next = time.After(renewInterval)
			sent := time.Now()
			renewals.Go(func() {
				err := c.renew(ctx, name, holder)
				select {
				case answers <- answer{sent, err}:
				case <-ctx.Done():
				}
			})
		case a := <-answers:
			failure = a.err
			if a.err == errLockTaken {
				return a.err
			} else if a.err == nil && a.sent.After(lastSent) {
				lastSent = a.sent
			}
		}
	}
}

// renew changes a Lease, which shows the other clients that its holder lives.
func (c *cluster) renew(ctx context.Context, name, holder string) error {
	err := c.patch(ctx, leases, name,
		object{"op": "test", "path": "/spec/holderIdentity", "value": holder},
		object{"op": "add", "path": "/spec/renewTime", "value": meta.NowMicro()})
	if absent(err) || apierrors.IsInvalid(err) {
		return errLockTaken
	}
	return err
}
