package envd

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// do runs one exchange with the guest, which ends when f returns or the call does.
func (c *call) do(req wire.Request, f func(*wire.Stream) error) error {
	req.Caller = wire.Caller{User: cmp.Or(c.user, c.target.User), Dir: wire.Text(c.target.Workdir)}
	s, err := (*sandbox.Handle)(c.target.Box).Exchange(c.ctx, req)
	if err == nil {
		defer s.Close()
		defer context.AfterFunc(c.ctx, func() { s.Close() })()
		err = f(s)
	}
	if err != nil {
		return cmp.Or(context.Cause(c.ctx), err)
	}
	return nil
}

// ask runs an exchange that is one request and one reply.
func (c *call) ask(req wire.Request) (reply *wire.Reply, err error) {
	err = c.do(req, func(s *wire.Stream) error {
		reply, err = s.RecvReply(nil)
		return err
	})
	return reply, err
}

// maxGathered bounds the memory that the guest can make one answer take.
const maxGathered = 64 << 20

// gather passes each reply to take, until that returns a size of 0.
func (c *call) gather(req wire.Request, take func(*wire.Reply) (size int)) error {
	return c.do(req, func(s *wire.Stream) error {
		for total := 0; total <= maxGathered; {
			reply, err := s.RecvReply(nil)
			if err != nil {
				return err
			}
			size := take(reply)
			if total += size; size == 0 {
				return nil
			}
		}
		return failf(outOfRange, "the list is over the limit of %d MiB; narrow it, or use a command such as find", maxGathered>>20)
	})
}

// send runs an exchange that takes bytes and then replies. If content fails, the
// guest never sees an end, and keeps nothing.
func (c *call) send(req wire.Request, content io.Reader) (reply *wire.Reply, err error) {
	err = c.do(req, func(s *wire.Stream) error {
		pipe := s.Pipe()
		if _, err = io.Copy(pipe, content); err == nil {
			err = pipe.CloseWrite()
		}
		// A guest that hangs up early has said why.
		if err == nil || errors.Is(err, wire.ErrReset) {
			reply, err = s.RecvReply(nil)
		}
		return err
	})
	return reply, err
}
