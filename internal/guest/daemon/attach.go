//go:build linux

package daemon

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// spawned is the part of a process that OpSpawn started, apart from the sessions. Its
// output goes to the streams that are attached at the time, and is otherwise dropped.
//
// It lasts until it has exited and its pipes have closed, so the output of what
// it puts in the background is not lost. A signal, a timeout or having a
// terminal releases it from waiting for the pipes.
type spawned struct {
	tag      string
	config   []byte // processTable.mu guards it
	timedOut atomic.Bool

	releasing sync.Once
	released  chan struct{}
	ended     chan struct{} // closed once the output is all out, and ending is set
	ending    wire.Reply

	mu        sync.Mutex
	listeners []*wire.Stream // replaced under mu, never changed
}

// onSpawned does act to the running process that a request names by pid or tag.
func onSpawned(act processAction) handler {
	return func(d *daemon, s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
		p, err := d.processes.findSpawned(req.PID, req.Tag, false)
		if err != nil {
			return nil, err
		}
		return &wire.Reply{}, act(d, s, req, p)
	}
}

func (d *daemon) spawnAndAttach(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	var p *process
	err := d.change(s, func() (err error) {
		p, err = d.spawn(req)
		return err
	})
	if err != nil {
		return nil, err
	}
	p.host = s.Conn()
	d.processes.add(p)
	p.attach(s)
	go d.superviseProcess(p, req.Spawn.Timeout)
	return p.await(s), nil
}

func (d *daemon) attach(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	p, err := d.processes.findSpawned(req.PID, req.Tag, true)
	if err != nil {
		return nil, err
	}
	p.attach(s)
	return p.await(s), nil
}

func (d *daemon) listSpawned(s *wire.Stream, _ *wire.Request) (*wire.Reply, error) {
	for _, p := range d.processes.describeSpawned() {
		if err := s.SendMessage(wire.Reply{Outcome: wire.Outcome{Process: p}}); err != nil {
			return nil, err
		}
	}
	return &wire.Reply{}, nil
}

func (d *daemon) signalSpawned(s *wire.Stream, req *wire.Request, p *process) error {
	d.parent.SignalGroup(p.Process, syscall.Signal(req.Signal))
	p.release()
	if syscall.Signal(req.Signal) == syscall.SIGKILL {
		select {
		case <-p.Exited:
			d.processes.retire(p)
		case <-s.Gone():
		}
	}
	return nil
}

func (p *spawned) release() { p.releasing.Do(func() { close(p.released) }) }

func (p *process) describe() *wire.Process {
	return &wire.Process{PID: p.PID, Tag: p.tag, Terminal: p.pipes.terminal}
}

// attach holds the lock so that a host which has the reply misses no output.
func (p *process) attach(s *wire.Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.SendMessage(wire.Reply{Outcome: wire.Outcome{Process: p.describe()}})
	p.listeners = append(slices.Clip(p.listeners), s)
}

func (p *spawned) await(s *wire.Stream) (ending *wire.Reply) {
	select {
	case <-p.ended:
		ending = &p.ending
	case <-s.Gone():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = slices.DeleteFunc(slices.Clone(p.listeners), func(l *wire.Stream) bool { return l == s })
	return ending
}

func (p *spawned) broadcast(kind wire.Kind, data []byte) {
	p.mu.Lock()
	listeners := p.listeners
	p.mu.Unlock()
	for _, s := range listeners {
		s.Send(kind, data)
	}
}

func (d *daemon) superviseProcess(p *process, timeout time.Duration) {
	out := &output{tap: p.broadcast}
	streams := map[wire.Kind]*os.File{wire.Data: p.pipes.stdout, wire.Stderr: p.pipes.stderr}
	if p.pipes.terminal {
		delete(streams, wire.Stderr)
		p.release()
	}
	var flushed sync.WaitGroup
	var open atomic.Int32
	open.Store(int32(len(streams)))
	flushed.Add(len(streams))
	for kind, f := range streams {
		go func() {
			if out.pump(kind, f, sync.OnceFunc(flushed.Done)); open.Add(-1) == 0 {
				p.release()
			}
		}()
	}
	if timeout > 0 {
		defer d.parent.AfterFunc(timeout, func() {
			p.timedOut.Store(true)
			// What a command that has exited left running was meant to stay.
			if p.Alive() {
				d.parent.SignalGroup(p.Process, syscall.SIGKILL)
			}
			p.release()
		})()
	}
	<-p.Exited
	<-p.released
	d.processes.retire(p)
	for _, f := range streams {
		f.SetReadDeadline(time.Unix(1, 0))
	}
	flushed.Wait()
	if !p.pipes.terminal {
		p.pipes.stdin.Close()
	}
	p.ending.Ending = &wire.Ending{Code: p.Status.ExitStatus(), TimedOut: p.timedOut.Load()}
	if p.Status.Signaled() {
		p.ending.Ending.Signal = p.Status.Signal().String()
	}
	if p.Code() == 128+int(syscall.SIGKILL) { // perhaps for want of memory
		d.noticeKills()
		d.mu.Lock()
		p.ending.Notices, d.notices = d.notices, nil
		d.mu.Unlock()
	}
	close(p.ended)
}
