package serve

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"
)

// bodyTimeout is how long the server waits for the next part of a request's body.
const bodyTimeout = time.Minute

// A requestBody gives up on a client that has stopped sending. It limits each
// wait for more bytes and not the whole, so an upload may be as slow as it likes.
// http.Server's ReadTimeout can limit only the whole.
type requestBody struct {
	source  io.Reader
	control *http.ResponseController
	timeout time.Duration
	// http1 is set if the deadline is the connection's. It can then stay set
	// between reads, and must: net/http itself reads what a handler leaves unread.
	// An HTTP/2 deadline ends the body even while nobody is waiting for it.
	http1 bool

	reading  sync.Mutex // held during a Read
	mu       sync.Mutex // guards what follows
	deadline time.Time  // the handler's own, which overrides the timeout
	mayPause bool
	begun    bool
	ended    bool // all of it has been read, so the deadline is net/http's again
	timedOut bool
	closed   bool
}

// limitBody returns a copy of r whose body times out. It leaves r as it is,
// because net/http looks at the type of r's body to decide how to finish.
func limitBody(w http.ResponseWriter, r *http.Request, timeout time.Duration) (*http.Request, *requestBody) {
	b := &requestBody{
		source: r.Body, control: http.NewResponseController(w), timeout: timeout,
		http1: r.ProtoMajor == 1, ended: r.Body == http.NoBody,
	}
	if b.ended {
		return r, b
	}
	if b.http1 {
		b.setTimeoutLocked(true)
	}
	limited := *r
	limited.Body = b
	return &limited, b
}

// allowPauses lifts the timeout once the body has begun. It is for a stream,
// such as a user's typing, whose pauses can be of any length.
func (b *requestBody) allowPauses() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mayPause = true
}

// setTimeoutLocked starts the timeout afresh, or stops it.
func (b *requestBody) setTimeoutLocked(on bool) {
	switch {
	case b.ended, b.timedOut, b.closed, !b.deadline.IsZero():
	case on:
		b.control.SetReadDeadline(time.Now().Add(b.timeout))
	default:
		b.control.SetReadDeadline(time.Time{})
	}
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, http.ErrBodyReadAfterClose
	}
	b.setTimeoutLocked(!b.mayPause || !b.begun)

	b.mu.Unlock()
	n, err := b.source.Read(p)
	b.mu.Lock()

	b.begun = b.begun || n > 0
	b.ended = b.ended || err == io.EOF
	if errors.Is(err, os.ErrDeadlineExceeded) && b.deadline.IsZero() && !b.closed {
		b.timedOut, err = true, fmt.Errorf("nothing more of it came for %v", b.timeout)
	}
	b.setTimeoutLocked(b.http1)
	return n, err
}

// Close leaves the body to net/http, which closes it after the handler.
func (b *requestBody) Close() error { return nil }

// unfinished reports whether the client has more to send.
func (b *requestBody) unfinished() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.ended
}

// release is called as the handler returns, and limits net/http's wait for the
// rest of the body. It first ends a Read that is still under way, as a proxy's
// may be, because net/http would clear the deadline in ending it.
func (b *requestBody) release() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	if !b.http1 || !b.unfinished() {
		return
	}
	if !b.reading.TryLock() {
		b.control.SetReadDeadline(time.Now())
		b.reading.Lock()
	}
	defer b.reading.Unlock()
	if !b.ended && !b.timedOut && b.deadline.IsZero() {
		b.control.SetReadDeadline(time.Now().Add(b.timeout))
	}
}

// SetReadDeadline is how an [http.ResponseController] sets a handler's own deadline.
func (w *response) SetReadDeadline(deadline time.Time) error {
	w.body.mu.Lock()
	defer w.body.mu.Unlock()
	w.body.deadline = deadline
	return w.body.control.SetReadDeadline(deadline)
}
