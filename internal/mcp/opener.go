package mcp

import (
	"context"
	"fmt"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
)

// An opener opens the sandbox apart from any request, so that none has to
// outlast an image pull and none can abort it.
type opener struct {
	opts    Options
	notices *noticeQueue
	life    context.Context
	// ownSession says that the session was named for this conversation, so nobody will use it again.
	ownSession bool
	started    sync.Once
	closed     sync.Once

	mu     sync.Mutex // guards what follows
	latest *attempt
	step   string // what the latest attempt is doing
}

// An attempt is one try at opening.
type attempt struct {
	previous error         // why the one before failed
	done     chan struct{} // closed once the rest is set
	box      *hutch.Sandbox
	info     hutch.Info
	err      error
}

func (a *attempt) over() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// startEarly begins the first attempt at the first message, so that the sandbox
// is likely to be ready for the first call.
func (o *opener) startEarly(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
		o.started.Do(func() { o.current() })
		return next(ctx, method, req)
	}
}

// current returns the attempt that has succeeded or is under way, or a new one.
func (o *opener) current() *attempt {
	o.mu.Lock()
	defer o.mu.Unlock()
	last := o.latest
	if last != nil && (!last.over() || last.err == nil) {
		return last
	}
	o.latest, o.step = &attempt{done: make(chan struct{})}, "starting the container"
	if last != nil {
		o.latest.previous = last.err
	}
	go o.open(o.latest)
	return o.latest
}

func (o *opener) open(a *attempt) {
	defer close(a.done)
	if a.err = o.life.Err(); a.err != nil {
		return
	}
	cfg := o.opts.Config
	cfg.Progress = o.onProgress
	if a.box, a.err = o.opts.Open(o.life, cfg); a.err != nil {
		if o.life.Err() == nil {
			o.opts.Log(a.err.Error())
		}
		return
	}
	// The sandbox is of use without its description.
	if info, err := a.box.Inspect(o.life); err == nil {
		a.info = info
	}
	notices, cwd := a.box.Notices(), ""
	// A session that an earlier client used is wherever that one left it.
	if res, err := a.box.Session(o.opts.Session).Run(o.life, ":"); err == nil {
		notices, cwd = append(notices, res.Notices...), res.Cwd
	}
	if a.info.Details != nil {
		o.notices.add(describe(a.info, a.box.ProjectPath(), cwd))
	}
	for _, text := range notices {
		o.opts.Log(text)
		o.notices.add(text)
	}
}

func (o *opener) onProgress(p hutch.Progress) {
	o.mu.Lock()
	o.step = p.Message
	if p.Total > 0 {
		o.step += fmt.Sprintf(", %s of %s", byteCount(p.Done), byteCount(p.Total))
	}
	o.mu.Unlock()
	if o.opts.Config.Progress != nil {
		o.opts.Config.Progress(p)
	}
}

// currentStep says what the opening is doing, or nothing if it is over.
func (o *opener) currentStep() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.latest.over() {
		return ""
	}
	return o.step
}

// wait returns an attempt that has succeeded, or an error for the model.
func (o *opener) wait(ctx context.Context, timeout time.Duration) (*attempt, error) {
	a := o.current()
	select {
	case <-a.done:
	case <-time.After(timeout):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	step := o.currentStep()
	switch {
	case !a.over() && a.previous != nil:
		return nil, fmt.Errorf("the sandbox is still starting (%s), so nothing was done; make the same call again. The last try failed: %w", step, a.previous)
	case !a.over():
		return nil, fmt.Errorf("the sandbox is still starting (%s), so nothing was done; make the same call again", step)
	case a.err != nil:
		return nil, fmt.Errorf("the sandbox could not be opened: %w\nPass this on to the user. The next call tries again", a.err)
	}
	return a, nil
}

// close waits for the opening to stop, and closes the sandbox. The caller must
// have ended life.
func (o *opener) close() (err error) {
	o.closed.Do(func() {
		a := o.current()
		<-a.done
		if a.err != nil {
			return
		} else if o.ownSession {
			forgetSession(a.box, o.opts.Session)
		}
		err = o.opts.Close(a.box)
	})
	return err
}

// forgetSession keeps a sandbox from collecting a session for every conversation. A failure
// costs only that, and a sandbox that has stopped is not started for it.
func forgetSession(box *hutch.Sandbox, name string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if info, err := box.Inspect(ctx); err == nil && info.State == "running" {
		box.Session(name).Reset(ctx)
	}
}
