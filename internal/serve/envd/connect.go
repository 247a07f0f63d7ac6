package envd

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// The Connect protocol, with the JSON codec that both SDKs use.
const (
	unaryType  = "application/json"
	streamType = "application/connect+json"

	defaultKeepalive = 90 * time.Second
)

type object = map[string]any

func (c *call) mediaType() string {
	name, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	return name
}

// timeout is the client's, or 0.
func (c *call) timeout() (time.Duration, error) {
	text := c.r.Header.Get("Connect-Timeout-Ms")
	if text == "" {
		return 0, nil
	}
	ms, err := strconv.ParseUint(text, 10, 40)
	if err != nil {
		return 0, failf(invalidArgument, "Connect-Timeout-Ms is %q; give a whole number of milliseconds, or 0 for none", text)
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// within checks the headers of a call, and runs it under its timeout.
func (c *call) within(contentType string, run func() error) error {
	if got := c.mediaType(); got != contentType {
		return failf(wrongType, "the content type %q is not supported for this call; send %s", got, contentType)
	}
	timeout, err := c.timeout()
	if err != nil {
		return err
	} else if timeout > 0 {
		defer time.AfterFunc(timeout, func() { c.cancel(context.DeadlineExceeded) }).Stop()
	}
	return run()
}

func decode(message []byte, v any) error {
	if len(message) == 0 {
		return nil
	} else if err := json.Unmarshal(message, v); err != nil {
		return failf(invalidArgument, "the request is not the JSON that this call takes: %v", err)
	}
	return nil
}

func unary[Request any](serve func(*call, *Request) (object, error)) func(*call) {
	return func(c *call) {
		var reply object
		err := c.within(unaryType, func() error {
			if c.r.ContentLength > c.maxRequest() {
				return tooLarge(c.maxRequest())
			}
			var req Request
			message, err := readAll(c.r.Body, c.r.Header.Get("Content-Encoding"), c.maxRequest())
			if err == nil {
				err = decode(message, &req)
			}
			if err == nil {
				reply, err = serve(c, &req)
			}
			return err
		})
		if err != nil {
			f := c.explain(err)
			c.sendJSON(f.status, f)
		} else if reply == nil {
			c.sendJSON(http.StatusOK, object{})
		} else {
			c.sendJSON(http.StatusOK, reply)
		}
	}
}

// receive reads the next message of a streaming call.
func (c *call) receive(v any) error {
	message, err := readFrame(c.r.Body, c.r.Header.Get("Connect-Content-Encoding"), c.maxRequest())
	if err != nil {
		return err
	}
	return decode(message, v)
}

func serverStream[Request any](serve func(*sender, *Request) error) func(*call) {
	return func(c *call) {
		out := &sender{call: c}
		out.finish(c.within(streamType, func() error {
			var req Request
			if err := c.receive(&req); err != io.EOF && err != nil {
				return err
			} else if n, _ := c.r.Body.Read(make([]byte, 1)); n > 0 || err == io.EOF {
				// Reading to the end is also what lets net/http see the client leave.
				return failf(invalidArgument, "this call takes exactly one message")
			}
			return serve(out, &req)
		}))
	}
}

// A sender writes the stream that answers a call.
type sender struct {
	*call

	mu          sync.Mutex // guards what follows, and the response
	buf         bytes.Buffer
	begun, over bool
	keepalive   *time.Timer
}

func (s *sender) writeLocked(flags byte, v any) error {
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", streamType)
		s.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the output back
	}
	s.buf.Reset()
	s.buf.Write(make([]byte, headerSize))
	if err := json.NewEncoder(&s.buf).Encode(v); err != nil {
		return err
	}
	if _, err := s.w.Write(frame(s.buf.Bytes(), flags)); err != nil {
		return context.Canceled
	}
	return nil
}

// send writes a message at once.
func (s *sender) send(v any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sendLocked(v)
}

func (s *sender) sendLocked(v any) error {
	err := s.writeLocked(0, v)
	http.NewResponseController(s.w).Flush()
	return err
}

// sendLast writes a message that can leave together with the stream's end.
func (s *sender) sendLast(v any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.over = true
	return s.writeLocked(0, v)
}

// keepAlive sends ping as often as the client has asked, until the stream ends.
func (s *sender) keepAlive(ping any) {
	interval := defaultKeepalive
	if seconds, err := strconv.ParseUint(s.r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		interval = time.Duration(seconds) * time.Second
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepalive = time.AfterFunc(interval, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.over && s.sendLocked(ping) == nil {
			s.keepalive.Reset(interval)
		}
	})
}

func (s *sender) finish(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.over = true
	if s.keepalive != nil {
		s.keepalive.Stop()
	}
	end := object{}
	if err != nil {
		f := s.explain(err)
		if f.code == unavailable && s.begun {
			panic(http.ErrAbortHandler)
		} else if f.code == wrongType && !s.begun {
			s.sendJSON(f.status, f)
			return
		}
		end["error"] = f
	}
	s.writeLocked(flagEnd, end)
}
