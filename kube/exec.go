package kube

import (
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

	gorilla "github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
)

// Each message of an exec starts with its channel.
const (
	execProtocol = "v5.channel.k8s.io"

	stdin        = 0
	stdout       = 1
	stderr       = 2
	outcome      = 3
	closeChannel = 255
)

// pingInterval is under the idle limit of the load balancers before API servers.
const pingInterval = 20 * time.Second

// A stream is the stdin and stdout of a program in a pod.
type stream struct {
	conn    *gorilla.Conn
	closed  chan struct{}
	close   func() error
	writing sync.Mutex

	message io.Reader // what is left of a message of stdout
	stderr  []byte
	end     error
}

// Connect runs argv as root, since an exec cannot choose its user.
func (c *cluster) Connect(ctx context.Context, id, _ string, argv []string) (io.ReadWriteCloser, error) {
	s, err := c.exec(ctx, id, argv)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *cluster) exec(ctx context.Context, id string, argv []string) (*stream, error) {
	transport, holder, err := websocket.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	query := url.Values{"container": {sandboxContainer}, "command": argv, "stdin": {"1"}, "stdout": {"1"}, "stderr": {"1"}}
	target := c.build(request{path: c.path(pods, id, "exec"), query: query}).URL()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	conn, err := websocket.Negotiate(transport, holder, req, execProtocol)
	if failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		if status, ok := failure.Cause.(*apierrors.StatusError); ok {
			return nil, refusal{status}
		}
		return nil, fmt.Errorf("%w; hutch needs Kubernetes 1.30 or later, and any proxy before it must pass WebSockets", err)
	} else if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	s := &stream{conn: conn, closed: make(chan struct{})}
	s.close = sync.OnceValue(func() error {
		close(s.closed)
		return conn.Close()
	})
	go s.ping()
	return s, nil
}

func (s *stream) ping() {
	for {
		select {
		case <-s.closed:
			return
		case <-time.After(pingInterval):
			s.conn.WriteControl(gorilla.PingMessage, nil, time.Time{})
		}
	}
}

func (s *stream) Close() error { return s.close() }

func (s *stream) Read(p []byte) (int, error) {
	for s.end == nil {
		if s.message == nil {
			s.end = s.next()
		} else if n, err := s.message.Read(p); err != nil {
			s.message = nil
			if n > 0 {
				return n, nil
			}
		} else {
			return n, nil
		}
	}
	return 0, s.end
}

// next takes one message, and returns how the program ended if it has.
func (s *stream) next() error {
	_, message, err := s.conn.NextReader()
	if err != nil {
		return fmt.Errorf("the stream to the pod was dropped: %w", err)
	}
	var channel [1]byte
	if _, err := io.ReadFull(message, channel[:]); err != nil {
		return nil
	}
	switch channel[0] {
	case stdout:
		s.message = message
	case stderr:
		text, _ := io.ReadAll(io.LimitReader(message, int64(1024-len(s.stderr))))
		s.stderr = append(s.stderr, text...)
	case outcome:
		var result struct{ Status, Message string }
		if json.NewDecoder(io.LimitReader(message, 64<<10)).Decode(&result) != nil {
			return nil
		} else if result.Status == "Success" {
			return io.EOF
		} else if len(s.stderr) > 0 {
			return errors.New(strings.TrimSpace(string(s.stderr)))
		}
		return errors.New(result.Message)
	}
	return nil
}

func (s *stream) Write(p []byte) (n int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	// The API server takes each frame for a message, so none may outgrow the
	// connection's buffer and be split.
	for part := range slices.Chunk(p, 32<<10) {
		w, err := s.conn.NextWriter(gorilla.BinaryMessage)
		if err != nil {
			return n, err
		}
		w.Write([]byte{stdin})
		w.Write(part)
		if err := w.Close(); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// runIn runs a program to its end, and returns the start of its stdout.
func (c *cluster) runIn(ctx context.Context, id string, argv []string, input io.Reader) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	s, err := c.exec(ctx, id, argv)
	if err != nil {
		return "", err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Close() })()
	sending.Go(func() {
		if _, err := io.Copy(s, input); err == nil {
			s.conn.WriteMessage(gorilla.BinaryMessage, []byte{closeChannel, stdin})
		}
	})
	output, err := io.ReadAll(io.LimitReader(s, 64<<10))
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return string(output), err
}
