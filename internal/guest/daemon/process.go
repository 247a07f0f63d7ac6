//go:build linux

package daemon

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A host that was away when a process ended can still learn how, for a while.
const (
	endingLife  = 30 * time.Second
	mostEndings = 256
)

// A process is a program that runs apart from the sessions. Its output goes to
// the streams that are attached at the time, and is otherwise dropped.
//
// It lasts until it has exited and its pipes have closed, so the output of what
// it puts in the background is not lost. A signal, a timeout or having a
// terminal releases it from waiting for the pipes.
type process struct {
	*proc.Process
	pipes    *pipes
	host     *wire.Conn // that started it
	tag      string
	typing   sync.Mutex
	timedOut atomic.Bool

	releasing sync.Once
	released  chan struct{}
	ended     chan struct{} // closed once the output is all out, and ending is set
	ending    wire.Reply

	mu        sync.Mutex
	listeners []*wire.Stream // replaced under mu, never changed

	// processTable.mu guards these.
	note    []byte
	endedAt time.Time
}

type processTable struct {
	mu             sync.Mutex
	running, ended []*process // oldest first
}

func (d *daemon) answerProcess(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	switch req.Op {
	case wire.OpSpawn:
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
	case wire.OpProcesses:
		return &wire.Reply{}, d.processes.send(s)
	}
	p, err := d.processes.find(req.PID, req.Tag, req.Op == wire.OpAttach)
	if err != nil {
		return nil, err
	}
	switch {
	case req.Op == wire.OpAttach:
		p.attach(s)
		return p.await(s), nil
	case req.Op == wire.OpFeed:
		err = deliver(s, p.pipes, &p.typing, req.CloseStdin, fmt.Sprint("process ", p.PID))
	case req.Op == wire.OpReshape && req.Size != nil:
		err = p.pipes.resize(*req.Size)
	case req.Op == wire.OpSignal:
		d.parent.SignalGroup(p.Process, syscall.Signal(req.Signal))
		p.release()
		if syscall.Signal(req.Signal) == syscall.SIGKILL {
			select {
			case <-p.Exited:
				d.processes.retire(p)
			case <-s.Gone():
			}
		}
	}
	return &wire.Reply{}, err
}

func (p *process) release() { p.releasing.Do(func() { close(p.released) }) }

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

func (p *process) await(s *wire.Stream) (ending *wire.Reply) {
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

func (p *process) broadcast(kind wire.Kind, data []byte) {
	p.mu.Lock()
	listeners := p.listeners
	p.mu.Unlock()
	for _, s := range listeners {
		s.Send(kind, data)
	}
}

func (d *daemon) superviseProcess(p *process, timeout time.Duration) {
	out := &output{tap: p.broadcast}
	files := map[wire.Kind]*os.File{wire.Data: p.pipes.stdout, wire.Stderr: p.pipes.stderr}
	if p.pipes.terminal {
		delete(files, wire.Stderr)
		p.release()
	}
	var flushed sync.WaitGroup
	var open atomic.Int32
	open.Store(int32(len(files)))
	flushed.Add(len(files))
	for kind, f := range files {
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
	for _, f := range files {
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

func (t *processTable) add(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = append(t.running, p)
}

// hosts says which host started each process that runs.
func (t *processTable) hosts() map[proc.Mark]*wire.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	hosts := map[proc.Mark]*wire.Conn{}
	for _, p := range t.running {
		hosts[p.Mark] = p.host
	}
	return hosts
}

func (t *processTable) retire(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.running, p); i >= 0 {
		p.endedAt, p.note = time.Now(), nil
		t.running, t.ended = slices.Delete(t.running, i, i+1), append(t.ended, p)
	}
	for len(t.ended) > mostEndings || len(t.ended) > 0 && time.Since(t.ended[0].endedAt) > endingLife {
		t.ended = slices.Delete(t.ended, 0, 1)
	}
}

// find picks the newest process with the pid or, if that is 0, the tag.
func (t *processTable) find(pid int, tag string, endedToo bool) (*process, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range slices.Backward(slices.Concat(t.ended, t.running)) {
		listed := p.endedAt.IsZero() || endedToo && time.Since(p.endedAt) < endingLife
		if listed && (p.PID == pid || pid == 0 && tag != "" && p.tag == tag) {
			return p, nil
		}
	}
	name := fmt.Sprint("pid ", pid)
	if pid == 0 {
		name = fmt.Sprintf("tag %q", tag)
	}
	return nil, wire.Failure(fs.ErrNotExist, fmt.Sprintf("process with %s not found; list the commands to see which still run", name))
}

func (t *processTable) send(s *wire.Stream) error {
	t.mu.Lock()
	all := make([]*wire.Process, len(t.running))
	for i, p := range t.running {
		all[i] = p.describe()
		all[i].Note = p.note
	}
	t.mu.Unlock()
	for _, p := range all {
		if err := s.SendMessage(wire.Reply{Outcome: wire.Outcome{Process: p}}); err != nil {
			return err
		}
	}
	return nil
}
