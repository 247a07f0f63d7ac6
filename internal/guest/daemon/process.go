//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// How much is remembered of what has ended, so that a host that was away can learn how.
const (
	maxEndedJobs     = 100
	maxEndedSpawned  = 256
	spawnedRetention = 30 * time.Second
)

// A process is a program that outlives the request that started it, and that any host
// can find again. Exactly one of job and spawned is set.
type process struct {
	*proc.Process
	pipes  *pipes
	host   *wire.Conn // that started it
	name   string     // as an error names it
	typing sync.Mutex // held by whoever is writing to its stdin

	job *job
	*spawned

	retiredAt time.Time // processTable.mu guards it
}

// A processAction is what a request does to the process that it names.
type processAction func(*daemon, *wire.Stream, *wire.Request, *process) error

// writeInput writes a stream's bytes to the stdin of a process.
func (d *daemon) writeInput(s *wire.Stream, req *wire.Request, p *process) error {
	p.typing.Lock()
	defer p.typing.Unlock()
	// A process that does not read must not hold the lock after the caller has left.
	written, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-s.Gone():
			p.pipes.stdin.SetWriteDeadline(time.Unix(1, 0))
		case <-written:
		}
	}()
	_, err := s.Pipe().WriteTo(p.pipes.stdin)
	if err == nil && req.CloseStdin {
		p.pipes.endInput()
	}
	close(written)
	<-watched
	p.pipes.stdin.SetWriteDeadline(time.Time{})
	if errors.Is(err, fs.ErrClosed) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.EIO) {
		return wire.Failure(fs.ErrClosed, p.name+" takes no input: it has ended, or its stdin is closed")
	}
	return err
}

func (d *daemon) resize(_ *wire.Stream, req *wire.Request, p *process) error {
	if req.Size == nil {
		return nil
	}
	return p.pipes.resize(*req.Size)
}

// The processTable holds the jobs and the spawned processes.
type processTable struct {
	mu      sync.Mutex
	running []*process // in the order in which they started
	ended   []*process // in the order in which they ended
}

func (t *processTable) add(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = append(t.running, p)
}

// retire records that p has ended, and forgets the oldest of those that have.
func (t *processTable) retire(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.Index(t.running, p)
	if i < 0 {
		return
	}
	p.retiredAt = time.Now()
	if p.spawned != nil {
		p.config = nil
	}
	t.running, t.ended = slices.Delete(t.running, i, i+1), append(t.ended, p)
	jobs, others := 0, 0
	for i, old := range slices.Backward(t.ended) {
		if old.job != nil {
			jobs++
		} else {
			others++
		}
		switch {
		case old.job != nil && jobs > maxEndedJobs:
			old.job.log.close()
			t.ended = slices.Delete(t.ended, i, i+1)
		case old.job == nil && (others > maxEndedSpawned || time.Since(old.retiredAt) > spawnedRetention):
			t.ended = slices.Delete(t.ended, i, i+1)
		}
	}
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

// find returns the newest process that matches, or nil.
func (t *processTable) find(matches func(*process) bool) *process {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range slices.Backward(slices.Concat(t.ended, t.running)) {
		if matches(p) {
			return p
		}
	}
	return nil
}

func (t *processTable) findJob(id string) (*process, error) {
	if p := t.find(func(p *process) bool { return p.job != nil && p.job.id == id }); p != nil {
		return p, nil
	}
	return nil, wire.Failure(fs.ErrNotExist,
		fmt.Sprintf("there is no job %q; list the jobs to see their ids (they end when the sandbox stops)", id))
}

// findSpawned picks a process by its pid or, if that is 0, by its tag.
func (t *processTable) findSpawned(pid int, tag string, endedToo bool) (*process, error) {
	p := t.find(func(p *process) bool {
		listed := p.retiredAt.IsZero() || endedToo && time.Since(p.retiredAt) < spawnedRetention
		return p.spawned != nil && listed && (p.PID == pid || pid == 0 && tag != "" && p.tag == tag)
	})
	if p != nil {
		return p, nil
	}
	name := fmt.Sprint("pid ", pid)
	if pid == 0 {
		name = fmt.Sprintf("tag %q", tag)
	}
	return nil, wire.Failure(fs.ErrNotExist, fmt.Sprintf("process with %s not found; list the commands to see which still run", name))
}

// jobs lists the jobs, oldest first.
func (t *processTable) jobs() (jobs []*job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range slices.Concat(t.ended, t.running) {
		if p.job != nil {
			jobs = append(jobs, p.job)
		}
	}
	slices.SortFunc(jobs, func(a, b *job) int { return a.started.Compare(b.started) })
	return jobs
}

// describeSpawned lists the spawned processes that run, oldest first.
func (t *processTable) describeSpawned() (all []*wire.Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.running {
		if p.spawned != nil {
			described := p.describe()
			described.Config = p.config
			all = append(all, described)
		}
	}
	return all
}
