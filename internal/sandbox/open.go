package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// A Box is a running container whose guest has answered.
type Box struct {
	Container string
	Record    *Record
	Link      *link.Link
	Notices   []string

	mu    sync.Mutex
	trust []byte // what the guest was last told to trust
}

// errAgain means that the container changed while it was being looked at.
var errAgain = errors.New("the container keeps changing state")

// Open brings the sandbox in line with want, and connects to it.
func (m *Manager) Open(ctx context.Context, want Want) (*Box, error) {
	box, err := m.open(ctx, want)
	if err == nil && want.Last == nil {
		box.Notices = append(box.Notices, m.lateMounts(ctx, box.Record, want)...)
	}
	return box, err
}

func (m *Manager) open(ctx context.Context, want Want) (*Box, error) {
	if m.Throwaway != "" && want.Last == nil {
		return m.createFirst(ctx, want)
	}
	if box := m.attachAsItIs(ctx, want); box != nil {
		return box, nil
	}
	unlock, err := m.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	for attempt := 1; ; attempt++ {
		box, err := m.reconcile(ctx, want)
		if !errors.Is(err, errAgain) || attempt == 10 {
			return box, err
		}
		if err := sleep(ctx, time.Duration(attempt)*100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// attachAsItIs is the common case, which needs no lock: the container runs and
// nothing has changed. In any other, and on any failure, it returns nil.
func (m *Manager) attachAsItIs(ctx context.Context, want Want) *Box {
	if want.Recreate || want.New || exists(m.carryDir()) {
		return nil
	}
	c, err := m.Engine.Find(ctx, m.containerName())
	if err != nil || c.State != engine.Running {
		return nil
	}
	was, filed, err := m.recordOf(c)
	if err != nil || !filed || !bytes.Equal(was.with(want).encode(), was.encode()) {
		return nil
	}
	box, err := m.attach(ctx, c.ID, was)
	if err != nil {
		return nil
	}
	box.Notices = append(box.Notices, was.news(want)...)
	return box
}

func (m *Manager) reconcile(ctx context.Context, want Want) (*Box, error) {
	c, err := m.find(ctx)
	if errors.Is(err, engine.ErrNotFound) {
		return m.createAbsent(ctx, want)
	} else if err != nil {
		return nil, fmt.Errorf("cannot look for the sandbox: %w", err)
	}
	was, filed, err := m.recordOf(c)
	if err != nil {
		return nil, err
	}
	if m.Throwaway != "" && want.Last.Instance == was.Instance {
		was = want.Last
	}
	if c.State == engine.Removing || c.State == engine.Created && !filed && m.abandoned(ctx, c) {
		return nil, cmp.Or(m.Engine.Remove(ctx, c.ID, true), errAgain)
	}
	if want.New {
		return nil, m.taken()
	}
	notices, err := m.settle(ctx, c, was)
	if err != nil && want.Recreate && ctx.Err() == nil {
		notices, err = m.giveUpCarried()
	}
	if err != nil {
		return nil, err
	}
	box, err := m.change(ctx, c, was, want)
	if err == nil {
		box.Notices = append(notices, box.Notices...)
	}
	return box, err
}

// change does the least that gives a container's sandbox what want states.
func (m *Manager) change(ctx context.Context, c *engine.Container, was *Record, want Want) (*Box, error) {
	next := was.with(want)
	if want.Recreate {
		return m.recreate(ctx, c, was, next, want)
	}
	drift := was.drift(next)
	if len(drift.Refused) > 0 {
		return nil, &ChangeError{m.Identity.Name, drift.Refused}
	}
	notices := next.news(want)
	if drift.Image {
		next.Layer = ""
		if _, err := m.image(ctx, next); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			notices = append(notices, fmt.Sprintf("the sandbox keeps %s for now: %v", was.Settings.Image, err))
			next.Settings.Image, next.ImageChosen, next.Layer, drift.Image = was.Settings.Image, was.ImageChosen, was.Layer, false
		}
	}
	var box *Box
	var err error
	if drift.Image || drift.Tightened {
		why := "the image is now " + next.Settings.Image
		if drift.Tightened {
			why = "the network is now " + next.Settings.Network
		}
		notices = append(notices, why+", so the container was replaced: /root and /workspace are kept, but installed packages, other files, sessions and processes are gone")
		next.Defaults = want.Defaults.over(was.Defaults)
		box, err = m.replace(ctx, c, was, next, nil)
	} else {
		box, err = m.reuse(ctx, c, next, drift.Limits)
	}
	if err == nil {
		box.Notices = append(notices, box.Notices...)
	}
	return box, err
}

func (r *Record) drift(next *Record) spec.Drift {
	return spec.Compare(r.effective().WithDefaults(r.Defaults.limits(), r.Defaults.Disk), next.Settings)
}

// reuse connects to a container that exists, starting it if need be.
func (m *Manager) reuse(ctx context.Context, c *engine.Container, r *Record, newLimits bool) (*Box, error) {
	if _, _, err := m.Grant(r); err != nil && !link.IsVisit(ctx) {
		return nil, err
	}
	var notices []string
	if newLimits {
		facts, err := m.Engine.Facts(ctx)
		var limits engine.Limits
		if err == nil {
			limits, notices, err = spec.Limits(r.Settings, r.Defaults.limits(), facts, m.Host)
		}
		if err == nil {
			err = m.Engine.Update(ctx, c.ID, limits)
		}
		if errors.Is(err, engine.ErrUnsupported) {
			return nil, &ChangeError{m.Identity.Name, []string{"cpus, memory or pids (which this engine cannot change in place)"}}
		} else if err != nil {
			return nil, fmt.Errorf("cannot change the sandbox's limits: %w", err)
		}
	}
	if err := m.saveRecord(r); err != nil {
		return nil, err
	}
	box, err := m.revive(ctx, c, r)
	if err != nil && ctx.Err() == nil {
		if lost := m.lostMounts(ctx, c); lost != nil {
			box, err = m.remount(ctx, c, r, lost)
		}
	}
	if err == nil {
		box.Notices = append(notices, box.Notices...)
	}
	return box, err
}
