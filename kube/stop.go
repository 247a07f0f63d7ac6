package kube

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// nodeAllowance is how long after its grace period a pod may stay before its
// node is taken for lost. Such a pod would otherwise hold its name for ever.
const nodeAllowance = time.Minute

// deletePod returns the pod as it is now, or nil if there was none.
func (c *cluster) deletePod(ctx context.Context, id string, grace time.Duration) (*pod, error) {
	var p pod
	// A grace of 0 would forget the pod while its processes may still run.
	if err := c.delete(ctx, pods, id, object{"gracePeriodSeconds": max(1, math.Ceil(grace.Seconds()))}, &p); err != nil {
		return nil, unless(engine.ErrNotFound, err)
	}
	return &p, nil
}

// abandon deletes a pod that is of no use, and does not wait.
func (c *cluster) abandon(ctx context.Context, id string) {
	ctx, cancel := detached(ctx)
	defer cancel()
	c.deletePod(ctx, id, 0)
}

// Stop deletes the container's pod, and returns once it has gone.
func (c *cluster) Stop(ctx context.Context, ref string, grace time.Duration) error {
	r, err := c.record(ctx, ref)
	if err != nil {
		return err
	}
	return c.endPod(ctx, r.container("").ID, grace)
}

func (c *cluster) endPod(ctx context.Context, id string, grace time.Duration) error {
	p, err := c.deletePod(ctx, id, grace)
	if p == nil {
		return err
	}
	began := time.Now()
	return c.follow(ctx, p, func(p *pod) (bool, error) {
		if p == nil || time.Since(began) < grace+nodeAllowance {
			return p == nil, nil
		}
		force := only(p.Metadata)
		force["gracePeriodSeconds"] = 0
		return true, unless(engine.ErrNotFound, c.delete(ctx, pods, id, force, nil))
	})
}

// Remove waits for the pod only if it has files that another may mount next.
// Without force it is collecting garbage, and spares the record of a named
// sandbox, whose settings are nowhere else.
func (c *cluster) Remove(ctx context.Context, ref string, force bool) error {
	r, err := c.record(ctx, ref)
	if err != nil {
		return unless(engine.ErrNotFound, err)
	}
	id := r.container("").ID
	if !force {
		p, err := c.pod(ctx, id)
		if err != nil {
			return err
		} else if state := p.state(); state == engine.Running || state == engine.Created && time.Since(p.Metadata.CreationTimestamp) < startAllowance {
			return fmt.Errorf("the pod %s is %w", id, engine.ErrConflict)
		}
	}
	s, _ := r.shape()
	if s.Own != "" {
		err = c.endPod(ctx, id, 0)
	} else {
		_, err = c.deletePod(ctx, id, 0)
	}
	if err != nil || !force && !s.Throwaway {
		return err
	}
	return unless(engine.ErrConflict, unless(engine.ErrNotFound, c.delete(ctx, records, r.Metadata.Name, only(r.Metadata), nil)))
}

// RemoveVolume waits for the claim to go, since no pod can mount one that is going.
func (c *cluster) RemoveVolume(ctx context.Context, volume string) error {
	name, _ := claimOf(volume)
	err := c.delete(ctx, claims, name, object{}, nil)
	for pause := 50 * time.Millisecond; err == nil; pause *= 2 {
		if pause > 15*time.Second {
			return fmt.Errorf("the volume claim %s goes once no pod uses it", name)
		}
		err = sleep(ctx, pause)
		if err == nil {
			err = c.get(ctx, claims, name, nil)
		}
	}
	return unless(engine.ErrNotFound, err)
}
