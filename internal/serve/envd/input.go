package envd

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A process has one input, so it makes no difference which the client names.
type processInput struct {
	Input struct{ Stdin, PTY blob }
}

func (c *call) feed(to selection, in processInput) error {
	_, err := c.send(to.request(wire.OpFeed), bytes.NewReader(append(in.Input.Stdin, in.Input.PTY...)))
	return err
}

type inputRequest struct {
	selection
	processInput
}

func sendInput(c *call, req *inputRequest) (object, error) {
	return nil, c.feed(req.selection, req.processInput)
}

func closeStdin(c *call, req *selection) (object, error) {
	ask := req.request(wire.OpFeed)
	ask.CloseStdin = true
	_, err := c.send(ask, bytes.NewReader(nil))
	return nil, err
}

// StreamInputPath is the one call whose request lasts as long as its client likes.
const StreamInputPath = "/process.Process/StreamInput"

func streamInput(c *call) {
	out := &sender{call: c}
	if c.r.ProtoMajor == 1 {
		// Otherwise net/http would wait for the rest of the input before it sent a failure.
		c.w.Header().Set("Connection", "close")
	}
	out.finish(c.within(streamType, func() error {
		var to *selection
		for {
			var event struct {
				Start *selection
				Data  *processInput
			}
			err := c.receive(&event)
			switch {
			case err == io.EOF:
				return out.sendLast(object{})
			case err != nil:
			case event.Start != nil:
				to = event.Start
				_, err = c.ask(to.request(wire.OpReshape)) // with no size, it only finds the process
			case event.Data != nil && to == nil:
				err = failf(invalidArgument, "input came before the start event that names its process")
			case event.Data != nil:
				err = c.feed(*to, *event.Data)
			}
			if err != nil {
				return cmp.Or(context.Cause(c.ctx), err)
			}
		}
	}))
}
