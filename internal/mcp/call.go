package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
)

// A call is one use of a tool, and its result so far.
type call struct {
	*server
	box      *hutch.Sandbox
	info     hutch.Info
	deadline time.Time // when waiting must stop, for the client to get an answer

	body    string
	remarks []string
	image   *sdk.ImageContent
}

// remark adds a line for the model, in brackets after the body.
func (c *call) remark(format string, args ...any) {
	c.remarks = append(c.remarks, "["+fmt.Sprintf(format, args...)+"]")
}

// addTool decodes a tool's arguments itself, because the SDK's validator would
// refuse "20" for a number, in words that are not meant for a model.
func addTool[Args any](
	s *server, to *sdk.Server, do func(*call, context.Context, Args) error, hints sdk.ToolAnnotations, name, title, description string,
) {
	schema := argumentSchema[Args]()
	tool := &sdk.Tool{Name: name, Title: title, Description: description, Annotations: &hints, InputSchema: schema}
	to.AddTool(tool, func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		c := &call{server: s, deadline: time.Now().Add(s.maxCallTime)}
		var args Args
		if err := decodeArguments(name, schema, req.Params.Arguments, &args); err != nil {
			return c.result(err), nil
		}
		defer s.reportProgress(ctx, req)()
		if s.asker != nil && req.Params.RequestState != "" {
			return s.asker.resume(ctx, req, c)
		}
		work := func(ctx context.Context) error {
			defer func() { s.notices.add(c.box.Notices()...) }()
			return c.bounded(ctx, func(ctx context.Context) error { return do(c, ctx, args) })
		}
		opened, err := s.opener.wait(ctx, s.maxCallTime*9/10)
		if err == nil {
			c.box, c.info = opened.box, opened.info
			if c.info.Network == hutch.NetworkProxy && s.asker.serves(req) {
				return s.asker.perform(ctx, req, c, work)
			}
			err = work(ctx)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err() // Nobody will read this result, so the notices wait for the next.
		}
		return c.result(err), nil
	})
}

// bounded gives up on a sandbox that does not answer, before the client does.
func (c *call) bounded(ctx context.Context, f func(context.Context) error) error {
	const grace = 8 * time.Second
	ctx, cancel := context.WithDeadline(ctx, c.deadline.Add(grace))
	defer cancel()
	err := f(ctx)
	if err != nil && ctx.Err() == context.DeadlineExceeded {
		return errors.New("the sandbox did not finish this in time, and it was stopped; check what it has done before trying again")
	}
	return err
}

func (c *call) result(err error) *sdk.CallToolResult {
	var lines []string
	if c.body != "" {
		lines = append(lines, strings.TrimSuffix(c.body, "\n"))
	}
	if err != nil {
		lines = append(lines, "Error: "+clip(err.Error(), maxRemarks))
	}
	for _, text := range c.notices.take() {
		c.remark("notice: %s", text)
	}
	if len(c.remarks) > 0 {
		lines = append(lines, clip(strings.Join(c.remarks, "\n"), maxRemarks))
	}
	text := strings.ToValidUTF8(strings.Join(lines, "\n"), "\uFFFD")
	res := &sdk.CallToolResult{IsError: err != nil, Content: []sdk.Content{&sdk.TextContent{Text: text}}}
	if c.image != nil {
		res.Content = append(res.Content, c.image)
	}
	return res
}

// timeout turns a timeout argument into a time that fits in the call.
func (c *call) timeout(seconds *float64, fallback time.Duration) (time.Duration, error) {
	if seconds != nil {
		if *seconds < 0 {
			return 0, errors.New("timeout is negative; give a number of seconds")
		}
		fallback = time.Duration(min(*seconds, c.maxCallTime.Seconds()) * float64(time.Second))
	}
	return max(0, min(fallback, time.Until(c.deadline))), nil
}

// reportProgress tells a client that has asked how long the call has taken, and
// what it is waiting for. Nothing is sent once stop has returned.
func (s *server) reportProgress(ctx context.Context, req *sdk.CallToolRequest) (stop func()) {
	token := req.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	reporting.Go(func() {
		tick := time.Tick(time.Second)
		for seconds := 1; ; seconds++ {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
				ProgressToken: token, Progress: float64(seconds), Message: cmp.Or(s.opener.currentStep(), fmt.Sprintf("running for %ds", seconds)),
			})
		}
	})
	return func() { cancel(); reporting.Wait() }
}

// A noticeQueue holds notices until a result can carry them.
type noticeQueue struct {
	mu    sync.Mutex
	texts []string
}

func (q *noticeQueue) add(texts ...string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.texts = append(q.texts, texts...)
}

func (q *noticeQueue) take() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	texts := q.texts
	q.texts = nil
	return texts
}
