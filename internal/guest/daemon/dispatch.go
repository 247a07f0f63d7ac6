//go:build linux

package daemon

import (
	"errors"
	"fmt"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A handler answers one request. It returns the closing Reply, or nil if the
// exchange ends without one.
type handler func(*daemon, *wire.Stream, *wire.Request) (*wire.Reply, error)

// handlers has an entry for each Op that a host may send.
var handlers = map[wire.Op]handler{
	wire.OpHello:  (*daemon).hello,
	wire.OpPing:   (*daemon).ping,
	wire.OpBusy:   (*daemon).reportBusy,
	wire.OpFlush:  (*daemon).flush,
	wire.OpFreeze: (*daemon).freeze,
	wire.OpDial:   (*daemon).dial,

	wire.OpRun:    (*daemon).run,
	wire.OpStart:  (*daemon).startJob,
	wire.OpJobs:   (*daemon).answerJob,
	wire.OpLog:    (*daemon).answerJob,
	wire.OpWait:   (*daemon).answerJob,
	wire.OpKill:   (*daemon).answerJob,
	wire.OpInput:  (*daemon).answerJob,
	wire.OpResize: (*daemon).answerJob,

	wire.OpRead:   (*daemon).answerFile,
	wire.OpStat:   (*daemon).answerFile,
	wire.OpList:   (*daemon).answerFile,
	wire.OpPack:   (*daemon).answerFile,
	wire.OpWrite:  changing((*daemon).answerFile),
	wire.OpMove:   changing((*daemon).answerFile),
	wire.OpRemove: changing((*daemon).answerFile),
	wire.OpUnpack: changing((*daemon).answerFile),
	wire.OpCopy:   (*daemon).answerFile,

	wire.OpSpawn:     (*daemon).answerProcess,
	wire.OpAttach:    (*daemon).answerProcess,
	wire.OpProcesses: (*daemon).answerProcess,
	wire.OpSignal:    (*daemon).answerProcess,
	wire.OpFeed:      (*daemon).answerProcess,
	wire.OpReshape:   (*daemon).answerProcess,

	wire.OpDescribe: (*daemon).answerEntry,
	wire.OpWalk:     (*daemon).answerEntry,
	wire.OpFetch:    (*daemon).answerEntry,
	wire.OpMakeDir:  changing((*daemon).answerEntry),
	wire.OpRename:   changing((*daemon).answerEntry),
	wire.OpDelete:   changing((*daemon).answerEntry),
	wire.OpStore:    changing((*daemon).answerEntry),

	wire.OpWatch:      (*daemon).answerWatch,
	wire.OpWatchBegin: (*daemon).answerWatch,
	wire.OpWatchPoll:  (*daemon).answerWatch,
	wire.OpWatchEnd:   (*daemon).answerWatch,
}

// changing makes a request that changes files wait out a freeze, unless the
// request is the host's own.
func changing(h handler) handler {
	return func(d *daemon, s *wire.Stream, req *wire.Request) (reply *wire.Reply, err error) {
		if req.System {
			return h(d, s, req)
		}
		err = d.change(s, func() error {
			reply, err = h(d, s, req)
			return err
		})
		return reply, err
	}
}

// handle answers one request.
func (d *daemon) handle(s *wire.Stream) {
	var req wire.Request
	if err := s.RecvMessage(&req, wire.MaxMessage, nil); err != nil {
		fail(s, err)
		return
	}
	if req.Op != wire.OpBusy && req.Op != wire.OpPing {
		d.countRequest(+1)
		defer d.countRequest(-1)
	}
	answer, known := handlers[req.Op]
	if !known {
		fail(s, wire.Failure(errors.ErrUnsupported, fmt.Sprintf(
			"this sandbox was started by an older hutch that cannot %q; stop it with hutch stop, and it starts again up to date", req.Op)))
		return
	}
	reply, err := answer(d, s, &req)
	if err != nil {
		fail(s, err)
	} else if reply != nil {
		s.SendMessage(reply)
	}
}

// fail sends an error as the stream's Reply.
func fail(s *wire.Stream, err error) {
	failure, ok := err.(*wire.Error)
	if !ok {
		failure = wire.NewError(err)
	}
	s.SendMessage(wire.Reply{Error: &wire.Error{Code: failure.Code, Message: oneLine(failure.Message)}})
}
