//go:build linux

package daemon

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// mostEndedJobs is how many jobs are remembered after they end.
const mostEndedJobs = 100

// A job is an execution that no caller has to wait for.
type job struct {
	*execution
	id      string
	log     *jobLog
	started time.Time
	typing  sync.Mutex    // held by whoever is writing to its stdin
	over    chan struct{} // closed once endedAt is set
	endedAt time.Time
}

func newID() string { return strings.ToLower(rand.Text()[:8]) }

func (d *daemon) startJob(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	cmd := req.Command
	if cmd == nil {
		return nil, errNoCommand
	}
	cmd.Stdin, cmd.Merge = true, true
	e := d.newExecution(cmd)
	e.host, e.out.log = s.Conn(), newJobLog()
	if err := d.change(s, e.launch); err != nil {
		return nil, err
	}
	e.supervise()
	return &wire.Reply{Jobs: []wire.Job{d.addJob(e, time.Now()).describe()}, Notices: e.takeNotices()}, nil
}

func (d *daemon) addJob(e *execution, started time.Time) *job {
	j := &job{execution: e, id: newID(), log: e.out.log, started: started, over: make(chan struct{})}
	go func() {
		<-e.ended
		j.endedAt = time.Now()
		close(j.over)
	}()
	d.mu.Lock()
	defer d.mu.Unlock()
	e.keep = false
	ended := 0
	for i, old := range slices.Backward(d.jobs) {
		if old.isOver() {
			if ended++; ended >= mostEndedJobs {
				old.log.close()
				d.jobs = slices.Delete(d.jobs, i, i+1)
			}
		}
	}
	d.jobs = append(d.jobs, j)
	return j
}

func (j *job) isOver() bool { return closed(j.over) }

func (j *job) describe() wire.Job {
	text := j.cmd.Script
	for i, arg := range j.cmd.Argv[:min(len(j.cmd.Argv), 100)] {
		if i > 0 {
			text += " "
		}
		text += arg
	}
	const mostText = 200
	out := wire.Job{ID: j.id, Session: j.cmd.Session, Command: text[:min(len(text), mostText)], Started: j.started, Terminal: j.pipes.terminal}
	if j.isOver() {
		out.Ended, out.Code, out.TimedOut = j.endedAt, j.code, j.timedOut()
	}
	out.LogSize = j.log.size()
	return out
}

func (d *daemon) answerJob(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	d.mu.Lock()
	jobs := slices.Clone(d.jobs)
	d.mu.Unlock()
	reply := &wire.Reply{}
	if req.Op != wire.OpJobs || req.Job != "" {
		i := slices.IndexFunc(jobs, func(j *job) bool { return j.id == req.Job })
		if i < 0 {
			return nil, wire.Failure(fs.ErrNotExist, fmt.Sprintf("there is no job %q; list the jobs to see their ids (they end when the sandbox stops)", req.Job))
		}
		jobs = jobs[i : i+1]
		if req.Op == wire.OpLog {
			return nil, jobs[0].sendLog(s, req.Offset, req.Follow)
		} else if err := jobs[0].act(s, req); err != nil {
			return nil, err
		}
		select {
		case <-s.Gone():
		default:
			if req.Op != wire.OpInput { // whose caller reads no notices
				reply.Notices = jobs[0].takeNotices()
			}
		}
	}
	for _, j := range jobs {
		reply.Jobs = append(reply.Jobs, j.describe())
	}
	return reply, nil
}

func (j *job) act(s *wire.Stream, req *wire.Request) error {
	switch req.Op {
	case wire.OpInput:
		return deliver(s, j.pipes, &j.typing, req.CloseStdin, "job "+j.id)
	case wire.OpResize:
		if req.Size != nil {
			return j.pipes.resize(*req.Size)
		}
	case wire.OpKill:
		j.stop(codeKilled)
		fallthrough
	case wire.OpWait:
		select {
		case <-j.over:
		case <-s.Gone():
		}
	}
	return nil
}

// deliver writes a stream's bytes to the stdin of what is named. Whoever writes
// there holds typing.
func deliver(s *wire.Stream, p *pipes, typing *sync.Mutex, thenClose bool, name string) error {
	typing.Lock()
	defer typing.Unlock()
	// A process that does not read must not hold the lock after the caller has left.
	written, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-s.Gone():
			p.stdin.SetWriteDeadline(time.Unix(1, 0))
		case <-written:
		}
	}()
	_, err := s.Pipe().WriteTo(p.stdin)
	if err == nil && thenClose {
		p.endInput()
	}
	close(written)
	<-watched
	p.stdin.SetWriteDeadline(time.Time{})
	if errors.Is(err, fs.ErrClosed) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.EIO) {
		return wire.Failure(fs.ErrClosed, name+" takes no input: it has ended, or its stdin is closed")
	}
	return err
}

func (j *job) sendLog(s *wire.Stream, offset int64, follow bool) error {
	if offset < 0 {
		offset = max(0, j.log.size()+offset)
	}
	buf := buffers.Get().(*[wire.MaxFrame]byte)
	defer buffers.Put(buf)
	// Without follow the end is fixed now, or a chatty job would never let go.
	end := j.log.size()
	offset = min(offset, end)
	for next := int64(-1); ; {
		over := j.isOver()
		n, at, grown := j.log.readAt(buf[:], offset)
		if at != next { // the start, or a gap where the log has wrapped
			if err := s.SendMessage(wire.Reply{Offset: at}); err != nil {
				return nil
			}
		}
		if offset, next = at+int64(n), at+int64(n); n > 0 && s.Send(wire.Data, buf[:n]) != nil {
			return nil
		}
		if follow && over {
			follow, end = false, j.log.size()
		}
		if !follow && (offset >= end || n == 0) {
			return s.Send(wire.End, nil)
		}
		if n == 0 {
			select {
			case <-grown:
			case <-j.over:
			case <-s.Gone():
				return nil
			}
		}
	}
}
