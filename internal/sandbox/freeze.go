package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
)

// A freeze holds a sandbox's processes still, so that its files are of one
// moment. The guest does it, for as long as one stream stays open. So the processes
// go on by themselves if hutch is killed, which an engine's pause would not do.
type freeze struct{ stream *wire.Stream }

// errCannotFreeze is a guest that is older than freezes.
var errCannotFreeze = errors.New("the sandbox was started by an older hutch")

// freezeProcesses returns once the processes have stopped and the sessions are
// in the layer. If the guest is too old, only the latter is so.
func freezeProcesses(ctx context.Context, l *link.Link) (*freeze, error) {
	stream, err := l.OpenStream(ctx, wire.Request{Op: wire.OpFreeze})
	if errors.Is(err, errors.ErrUnsupported) {
		_, err = l.Call(ctx, wire.Request{Op: wire.OpFlush})
		return nil, cmp.Or(err, errCannotFreeze)
	} else if err != nil {
		return nil, fmt.Errorf("cannot hold the sandbox's processes still: %w", err)
	}
	go func() {
		for ticker := time.NewTicker(wire.FreezeHeartbeat); ; {
			select {
			case <-ticker.C:
				stream.Send(wire.Data, nil)
			case <-stream.Gone():
				return
			}
		}
	}()
	return &freeze{stream}, nil
}

// thaw lets the processes go on, and fails if they did so any earlier. A nil
// freeze has nothing to thaw.
func (f *freeze) thaw(ctx context.Context) error {
	if f == nil {
		return nil
	}
	defer f.release()
	defer context.AfterFunc(ctx, f.release)()
	f.stream.Send(wire.End, nil) // the reply says why, if this fails
	if _, err := f.stream.RecvReply(nil); err != nil {
		return fmt.Errorf("the sandbox's processes did not stay still: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}

// release is thaw for a caller that has no use for the answer.
func (f *freeze) release() {
	if f != nil {
		f.stream.Close()
	}
}
