package mcp

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

type args = map[string]any

// A client is the SDK's client, connected to a server in this process.
type client struct {
	*testing.T
	session  *sdk.ClientSession
	progress *progressLog
}

type progressLog struct {
	mu       sync.Mutex
	messages map[any]string // by token, a line each
}

func (l *progressLog) of(token string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.messages[token]
}

func connect(t *testing.T, opts Options) client {
	return connectTo(t, newServer(context.Background(), opts))
}

func connectTo(t *testing.T, s *server) client {
	t.Helper()
	near, far := sdk.NewInMemoryTransports()
	served := make(chan error)
	go func() { served <- s.serve(far) }()
	log := &progressLog{messages: map[any]string{}}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *sdk.ProgressNotificationClientRequest) {
			log.mu.Lock()
			defer log.mu.Unlock()
			log.messages[req.Params.ProgressToken] += req.Params.Message + "\n"
		},
	}).Connect(t.Context(), near, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		session.Close()
		if err := <-served; err != nil {
			t.Errorf("serve: %v", err)
		}
	})
	return client{t, session, log}
}

// parallel runs a subtest on the same connection.
func (c client) parallel(name string, f func(client)) {
	c.Run(name, func(t *testing.T) {
		t.Parallel()
		f(client{t, c.session, c.progress})
	})
}

func (c client) call(tool string, a args) (text string, res *sdk.CallToolResult) {
	c.Helper()
	res, err := c.session.CallTool(c.Context(), &sdk.CallToolParams{Name: tool, Arguments: a})
	if err != nil {
		c.Fatalf("%s %v: %v", tool, a, err)
	}
	return res.Content[0].(*sdk.TextContent).Text, res
}

// ok makes a call that must succeed with text that matches pattern, and returns
// the pattern's last group or, if it has none, the whole text.
func (c client) ok(tool string, a args, pattern string) string {
	c.Helper()
	return c.expect(false, tool, a, pattern)
}

func (c client) fails(tool string, a args, pattern string) {
	c.Helper()
	c.expect(true, tool, a, pattern)
}

func (c client) expect(isError bool, tool string, a args, pattern string) string {
	c.Helper()
	text, res := c.call(tool, a)
	groups := regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(text)
	if groups == nil || res.IsError != isError {
		c.Fatalf("%s %.200s: isError is %v and the text is\n%q\nwant %v and %s", tool, fmt.Sprint(a), res.IsError, clip(text, 2000), isError, pattern)
	} else if len(groups) == 1 {
		return text
	}
	return groups[len(groups)-1]
}

// sh runs a script that must succeed, and returns its output.
func (c client) sh(script string) string {
	c.Helper()
	return strings.TrimSuffix(c.ok("run", args{"command": script}, `^(.*)\[exit code 0,`), "\n")
}

// begin starts a call that asks for progress under token, and is not to end
// before it is cancelled.
func (c client) begin(token, tool string, a args) (cancel func()) {
	ctx, stop := context.WithCancel(c.Context())
	params := &sdk.CallToolParams{Name: tool, Arguments: a}
	params.SetProgressToken(token)
	ended := make(chan error, 1)
	go func() {
		_, err := c.session.CallTool(ctx, params)
		ended <- err
	}()
	return func() {
		c.Helper()
		if stop(); <-ended == nil {
			c.Errorf("%s ended before it was cancelled", tool)
		}
	}
}
