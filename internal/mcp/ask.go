package mcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
)

// An egress request that waits for a person is put to the client's user as an
// elicitation, which the model does not answer. No tool can allow anything.
//
// Older protocol versions let a server ask in the middle of a call. In newer ones the
// call returns the question, and is made again with the answer. Its work goes on
// meanwhile, so that the command runs once.

const (
	firstRoundTripVersion = "2026-07-28"
	// maxQuestions, in one call, is under the ten after which the Go SDK's client gives up.
	maxQuestions = 8
	// resumeWait is how long a call is kept for its client to come back with an answer.
	resumeWait = 10 * time.Minute
	questionID = "egress"
)

// An asker puts the sandbox's egress requests to one client.
type asker struct {
	started time.Time
	parked  sync.Map // each *flight that has returned a question, by its request state

	mu    sync.Mutex
	asked map[string]time.Time // the deadline of each rule's last question
}

func newAsker() *asker { return &asker{started: time.Now(), asked: map[string]time.Time{}} }

// serves reports whether a call's client can show a question. a may be nil.
func (a *asker) serves(req *sdk.CallToolRequest) bool {
	c := req.ClientCapabilities()
	return a != nil && c != nil && c.Elicitation != nil && (c.Elicitation.Form != nil || c.Elicitation.URL == nil)
}

// claim reports whether a request is news to the user, and makes it no longer so.
func (a *asker) claim(r hutch.EgressRequest) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	last, known := a.asked[r.Rule]
	if r.Deadline.Before(a.started) || known && (time.Now().Before(last) || r.Deadline.Equal(last)) {
		return false
	}
	a.asked[r.Rule] = r.Deadline
	return true
}

// A flight is a call whose work is under way.
type flight struct {
	*call
	requests chan hutch.EgressRequest
	cancel   context.CancelFunc
	done     chan struct{} // closed once err is set
	err      error

	question  hutch.EgressRequest // the last that was asked
	questions int
	expiry    *time.Timer
}

// perform does a call's work, and asks about the requests that come up meanwhile.
func (a *asker) perform(ctx context.Context, req *sdk.CallToolRequest, c *call, work func(context.Context) error) (*sdk.CallToolResult, error) {
	life, cancel := context.WithCancel(c.life)
	f := &flight{call: c, requests: make(chan hutch.EgressRequest), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(f.done)
		defer cancel()
		f.err = work(life)
	}()
	go func() {
		for r, err := range c.box.EgressRequests(life) {
			if err != nil {
				return
			}
			select {
			case f.requests <- r:
			case <-life.Done():
			}
		}
	}()
	return a.await(ctx, req, f)
}

// resume takes the answer to a question that a call has returned, and goes on with that call.
func (a *asker) resume(ctx context.Context, req *sdk.CallToolRequest, c *call) (*sdk.CallToolResult, error) {
	parked, ok := a.parked.LoadAndDelete(req.Params.RequestState)
	if !ok {
		return c.result(errors.New("the answer came too late, and this call's result is gone; check what it has done before trying again")), nil
	}
	f := parked.(*flight)
	f.expiry.Stop()
	answer, _ := req.Params.InputResponses[questionID].(*sdk.ElicitResult)
	f.apply(answer)
	return a.await(ctx, req, f)
}

// await returns the call's result, or a question if the protocol needs that.
func (a *asker) await(ctx context.Context, req *sdk.CallToolRequest, f *flight) (*sdk.CallToolResult, error) {
	for {
		select {
		case <-ctx.Done():
			f.cancel()
			<-f.done
			return nil, ctx.Err()
		case <-f.done:
			return f.result(f.err), nil
		case f.question = <-f.requests:
		}
		if f.questions >= maxQuestions || !a.claim(f.question) {
			continue
		}
		f.questions++
		if req.ProtocolVersion() >= firstRoundTripVersion {
			state := rand.Text()
			f.expiry = time.AfterFunc(resumeWait, func() { a.parked.Delete(state) })
			a.parked.Store(state, f)
			return &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{questionID: elicitation(f.question)}, RequestState: state}, nil
		}
		waiting, stop := context.WithDeadline(ctx, f.deadline)
		answer, _ := req.Session.Elicit(waiting, elicitation(f.question))
		stop()
		f.apply(answer)
	}
}

// elicitation has a field with no default, because some clients accept an empty form unasked.
func elicitation(r hutch.EgressRequest) *sdk.ElicitParams {
	return &sdk.ElicitParams{
		Mode: "form",
		Message: fmt.Sprintf("A program in the sandbox wants to reach %q, which is not on the allowlist. "+
			"If you allow it, the sandbox can send data there. Your answer is saved for this sandbox.", r.Rule),
		RequestedSchema: map[string]any{
			"type": "object", "required": []string{"answer"},
			"properties": map[string]any{"answer": map[string]any{"type": "string", "title": "Answer", "enum": []string{"allow", "deny"}}},
		},
	}
}

// apply saves the user's answer. With none, the request waits on and stays listed.
func (f *flight) apply(answer *sdk.ElicitResult) {
	var err error
	switch {
	case answer == nil:
	case answer.Action == "accept" && answer.Content["answer"] == "allow":
		if err = f.box.AllowEgress(f.question.Rule); err == nil {
			f.notices.add("the user has allowed " + f.question.Rule)
		}
	case answer.Action == "accept" && answer.Content["answer"] == "deny", answer.Action == "decline":
		err = f.box.DenyEgress(f.question.Rule)
	}
	if err != nil {
		f.notices.add("the user's answer could not be saved: " + err.Error())
	}
}
