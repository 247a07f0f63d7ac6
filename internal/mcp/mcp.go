// Package mcp serves one sandbox to a Model Context Protocol client.
//
// Results are text, and sometimes an image, with no structured content. Clients
// that are given both show the model only one, or both at twice the cost.
package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
)

// Options say which sandbox to serve, and how.
type Options struct {
	Config  hutch.Config
	Session string   // the shell session that commands run in; with a project, by default a new one
	Version string   // the version that the server reports
	Notices []string // remarks on the settings, which go out with the first result
	// Log, if set, tells the user of notices and failures. Its message may quote
	// the sandbox.
	Log func(message string)

	// Open makes the sandbox. It is given Config, with a Progress that the client
	// hears, and is called again after a failure. The default is [hutch.Open].
	Open func(context.Context, hutch.Config) (*hutch.Sandbox, error)
	// Close lets go of what Open returned. The default is the sandbox's own Close.
	Close func(*hutch.Sandbox) error
}

const (
	// maxCallTime keeps a call inside the minute that many clients allow it.
	maxCallTime = 50 * time.Second
	// defaultWait is how long a command or a job is waited for.
	defaultWait = 30 * time.Second
	// maxText bounds the output or file content in one result, in bytes. It is
	// below the size at which most clients cut results in their own way.
	maxText = 24_000
	// maxRemarks bounds an error, and also the remarks, which quote the sandbox.
	maxRemarks = 4000
)

// Serve speaks the protocol on standard input and output, until the client has
// gone or ctx is done, and then closes the sandbox. Signals are the caller's.
func Serve(ctx context.Context, opts Options) error {
	s := newServer(ctx, opts)
	s.asker = newAsker()
	return s.serve(newLineFilter(os.Stdin, os.Stdout).transport())
}

// AddTools adds the tools to another's server, for a sandbox that is open and that the caller closes.
func AddTools(to *sdk.Server, box *hutch.Sandbox, session string, timeout time.Duration) {
	open := func(context.Context, hutch.Config) (*hutch.Sandbox, error) { return box, nil }
	newServer(context.Background(), Options{Config: hutch.Config{Timeout: timeout}, Session: session, Open: open}).addTools(to)
}

// A server is the tools and the sandbox of one client.
type server struct {
	protocol    *sdk.Server
	opts        Options
	maxCallTime time.Duration
	life        context.Context // done once the server is closing
	end         context.CancelFunc
	opener      *opener
	notices     noticeQueue
	offsets     jobOffsets
	// asker is nil over HTTP, where the client must not widen the operator's egress rules.
	asker *asker
	// writing is held while a file is changed. One lock serves all files, since
	// a file can have many names.
	writing chan struct{}
}

// newServer returns a server that lasts until it is closed or ctx is done. It
// starts to open its sandbox at the client's first message, so one that gets no
// client holds nothing.
func newServer(ctx context.Context, opts Options) *server {
	if opts.Log == nil {
		opts.Log = func(string) {}
	}
	if opts.Open == nil {
		opts.Open = hutch.Open
	}
	if opts.Close == nil {
		opts.Close = (*hutch.Sandbox).Close
	}
	ownSession := opts.Session == "" && hasProject(opts.Config)
	if ownSession {
		// All of a work tree's conversations share its sandbox, and one's cd must not move another.
		opts.Session = "mcp-" + strings.ToLower(rand.Text()[:8])
	}
	s := &server{opts: opts, maxCallTime: maxCallTime, writing: make(chan struct{}, 1)}
	s.life, s.end = context.WithCancel(ctx)
	s.notices.add(opts.Notices...)
	s.opener = &opener{opts: opts, notices: &s.notices, life: s.life, ownSession: ownSession}
	s.protocol = sdk.NewServer(&sdk.Implementation{Name: "hutch", Version: opts.Version}, &sdk.ServerOptions{
		Instructions: instructions(opts.Config),
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	s.protocol.AddReceivingMiddleware(endWith(s.life), s.opener.startEarly)
	s.addTools(s.protocol)
	return s
}

// close cancels the calls in flight, and closes the sandbox or stops its
// opening. Closing again does nothing.
func (s *server) close() error {
	s.end()
	return s.opener.close()
}

// serve runs one connection, and then closes the server.
func (s *server) serve(transport sdk.Transport) error {
	err := s.protocol.Run(s.life, transport)
	if s.life.Err() != nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) {
		err = nil
	}
	return cmp.Or(s.close(), err)
}

// endWith cancels the requests in flight when life is done. The SDK would wait
// for them.
func endWith(life context.Context) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(life, cancel)()
			return next(ctx, method, req)
		}
	}
}

func hasProject(cfg hutch.Config) bool {
	return cfg.Project == hutch.ProjectCopy || cfg.Project == hutch.ProjectLive
}
