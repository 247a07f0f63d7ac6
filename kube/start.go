package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// run returns a container's pod once it runs. It replaces one that has ended.
func (c *cluster) run(ctx context.Context, id string, manifest object) (*pod, error) {
	p, err := c.pod(ctx, id)
	if p != nil && p.state() == engine.Stopped {
		p, err = nil, c.endPod(ctx, id, 10*time.Second)
	}
	if p == nil && err == nil {
		p = &pod{}
		err = c.create(ctx, pods, manifest, p)
	}
	if err != nil {
		return nil, err
	}
	s := &podStart{cluster: c, asked: time.Now()}
	err = c.follow(ctx, p, func(now *pod) (done bool, err error) {
		p = now
		if p.state() == engine.Running {
			return true, nil
		}
		return false, s.checkProgress(ctx, p)
	})
	return p, err
}

// follow calls see with a pod as it is, after each change, and every second,
// until that is done or fails. A pod that has gone is nil.
func (c *cluster) follow(ctx context.Context, p *pod, see func(*pod) (done bool, err error)) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	changes, from := make(chan *pod), p.Metadata
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for begin := sync.OnceFunc(func() { watching.Go(func() { cancel(c.watch(ctx, from, changes)) }) }); ; {
		if done, err := see(p); done || err != nil {
			return err
		}
		begin()
		select {
		case p = <-changes:
			if p != nil && p.Metadata.UID != from.UID {
				p = nil
			}
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// watch sends a pod's changes until ctx ends or the cluster stops answering.
func (c *cluster) watch(ctx context.Context, from metadata, changes chan<- *pod) error {
	send := func(p *pod) {
		select {
		case changes <- p:
		case <-ctx.Done():
		}
	}
	for {
		query := url.Values{"watch": {"1"}, "fieldSelector": {"metadata.name=" + from.Name}, "resourceVersion": {from.ResourceVersion}}
		body, err := c.build(request{method: http.MethodGet, path: c.path(pods), query: query}).Stream(withoutLogging(ctx))
		if err == nil {
			readEvents(body, send)
			body.Close()
		} else if apierrors.IsForbidden(err) {
			return c.explain(ctx, err)
		}
		// The watch has broken. Reading the pod catches up, or finds what is wrong.
		sleep(ctx, time.Second)
		p, err := c.pod(ctx, from.Name)
		if err != nil {
			return err
		}
		send(p)
		if p != nil {
			from = p.Metadata
		}
	}
}

// readEvents calls send with the pod in each event of a watch, or with nil for
// one that was deleted, until the watch ends.
func readEvents(watch io.Reader, send func(*pod)) {
	for stream := json.NewDecoder(watch); ; {
		var event struct {
			Type   string
			Object *pod
		}
		if stream.Decode(&event) != nil || event.Type == "ERROR" {
			return
		} else if event.Type == "DELETED" {
			event.Object = nil
		}
		send(event.Object)
	}
}

// A podStart follows one start, and tells a pod that is slow from one that is stuck.
type podStart struct {
	*cluster
	asked     time.Time // when the events were last read
	event     string    // what they warned of then
	throttled bool      // the node has put off the pull, not failed at it
	said      string
	heldSince time.Time
}

// eventInterval is how long a start may take before its events are read.
const eventInterval = 5 * time.Second

// checkProgress returns the cluster's reason why a pod will not run, or nil if
// the pod may still do so.
func (s *podStart) checkProgress(ctx context.Context, p *pod) error {
	if p.state() == engine.Stopped {
		return ended(p)
	}
	var holdUp string
	for _, status := range p.statuses() {
		switch w := status.State.Waiting; {
		case w == nil, w.Reason == "ContainerCreating", w.Reason == "PodInitializing":
		case strings.Contains(w.Message, "pull QPS exceeded"), w.Reason == "ImagePullBackOff" && s.throttled:
			s.throttled = true
		case w.Reason == "CreateContainerError" && !strings.Contains(w.Message, "not found"): // as on a busy node
			holdUp = w.Reason + ": " + w.Message
		case strings.Contains(w.Reason, "Image"):
			return fmt.Errorf("%s: %s; check the image's name, and kubernetes.pull_secrets", w.Reason, w.Message)
		default:
			return fmt.Errorf("%s: %s", w.Reason, w.Message)
		}
	}
	for _, c := range p.Status.Conditions {
		if c.Type == "PodScheduled" && c.Status == "False" {
			holdUp = c.Reason + ": " + c.Message
		}
	}
	if holdUp == "" && time.Since(s.asked) > eventInterval {
		s.asked, s.event = time.Now(), s.warning(ctx, p)
	}
	holdUp = cmp.Or(holdUp, s.event)
	if holdUp == "" {
		s.heldSince = time.Time{}
		return nil
	}
	// On a busy node, the event about this comes well before the container's status.
	if strings.Contains(holdUp, "executable file not found") {
		return errors.New(holdUp + imageNeeds)
	}
	if s.heldSince.IsZero() {
		s.heldSince = time.Now()
	}
	if limit := s.settings.StartTimeout; limit > 0 && time.Since(s.heldSince) > limit {
		return fmt.Errorf("%s; to wait longer than %v, set kubernetes.start_timeout", strings.TrimSuffix(holdUp, "."), limit)
	}
	s.say("waiting for the cluster: " + holdUp)
	return nil
}

func (s *podStart) say(text string) {
	if text != s.said {
		s.said = text
		s.waiting(text)
	}
}

// warning is the pod's latest event, if that is a warning. A volume that does
// not mount, or a runtime that the node lacks, shows nowhere else.
func (s *podStart) warning(ctx context.Context, p *pod) string {
	type event struct {
		Type, Reason, Message string
		LastTimestamp         time.Time
	}
	all, _ := list[event](ctx, s.client, events, url.Values{"fieldSelector": {"involvedObject.uid=" + p.Metadata.UID}}, nil)
	all = slices.DeleteFunc(all, func(e event) bool { return strings.Contains(e.Reason, "Schedul") })
	if len(all) == 0 {
		return ""
	}
	slices.SortStableFunc(all, func(a, b event) int { return a.LastTimestamp.Compare(b.LastTimestamp) })
	last := all[len(all)-1]
	if last.Reason == "Pulling" {
		s.say(last.Message)
	}
	if last.Type != "Warning" || s.throttled {
		return ""
	}
	return last.Reason + ": " + last.Message
}

// ended explains a pod that is over before its guest has started.
func ended(p *pod) error {
	if p == nil || !p.Metadata.DeletionTimestamp.IsZero() {
		return errors.New("it was deleted as it started")
	} else if p.Status.Message != "" {
		return fmt.Errorf("%s: %s", p.Status.Reason, p.Status.Message)
	}
	for _, status := range p.statuses() {
		if end := status.State.Terminated; end != nil && end.ExitCode != 0 {
			text := fmt.Sprintf("%s, with code %d: %s", end.Reason, end.ExitCode, wire.Printable(strings.TrimSpace(end.Message)))
			if strings.Contains(text, "not found") {
				text += imageNeeds
			}
			return errors.New(text)
		}
	}
	return errors.New("it ended as it started")
}

// imageNeeds ends the error of a pod whose image lacks a program.
const imageNeeds = "; on Kubernetes an image needs sh, cat, chmod and sleep, and for persistent files cp, mv and rm"
