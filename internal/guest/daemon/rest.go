//go:build linux

package daemon

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/shell"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

const (
	mostResting = 4
	nudgeWait   = time.Second
)

// A lounge holds the shells that wait for another command of their session. A
// shell gets in only if it looks, in all that the session does not keep, like
// one that has run ":". Any doubt costs no more than the start of a new shell.
type lounge struct {
	mu      sync.Mutex
	resting []*execution // the last command of each shell, oldest first
	user    *proc.User   // whom clean is for
	clean   string       // the traces of ":", once they are known
}

// traces is all that can be seen of a resting shell, other than the session's
// state, with its own names taken out.
func (w *worker) traces(residue string) string {
	seen, err := w.process.Describe(w.user)
	if err != nil || residue == "" {
		return ""
	}
	seen = strings.ReplaceAll(seen, w.files.Prelude+".", "<own>")
	seen = strings.ReplaceAll(seen, pipeName(w.stdout), "<stdout>")
	return residue + strings.ReplaceAll(seen, pipeName(w.stderr), "<stderr>")
}

// pipeName is a pipe as /proc shows it.
func pipeName(f *os.File) string {
	info, err := f.Stat()
	if err != nil {
		return "<closed>"
	}
	return fmt.Sprintf("pipe:[%d]", info.Sys().(*syscall.Stat_t).Ino)
}

// cleanTraces returns the traces of ":", or "" until they have been learnt.
func (d *daemon) cleanTraces(user proc.User) string {
	l := &d.pool.lounge
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.user == nil || !l.user.Equal(user) {
		l.user, l.clean = &user, ""
		go func() {
			clean := d.learnTraces(user)
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.user == &user {
				l.clean = clean
			}
		}()
	}
	return l.clean
}

func (d *daemon) learnTraces(user proc.User) string {
	e := d.newExecution(&wire.Command{})
	if e.startShell(shell.Task{State: shell.New(true, "/"), Script: ":"}, user) != nil {
		return ""
	}
	defer d.discard(e.worker)
	if e.worker.hear() != shell.Summarized || e.worker.hear() != shell.Resting {
		return ""
	}
	e.readReport()
	return e.worker.traces(e.residue)
}

// plain reports whether a command has the streams and the user that a resting shell has.
func plain(cmd *wire.Command) bool { return !cmd.Stdin && cmd.Terminal == nil && cmd.User == "" }

// mayRest reports whether the shell of a command that has ended can take another.
func (e *execution) mayRest() bool {
	d, w := e.d, e.worker
	if !plain(e.cmd) || e.after == nil || d.gauge.Below(roomToEnter) {
		return false
	}
	clean := d.cleanTraces(w.user)
	if w.merged {
		clean = strings.ReplaceAll(clean, "<stderr>", "<stdout>")
	}
	return clean != "" && w.traces(e.residue) == clean && d.parent.Alone(w.process)
}

// rest puts the execution's shell in the lounge.
func (e *execution) rest() {
	d, l := e.d, &e.d.pool.lounge
	e.stopping.Lock()
	e.handedOn = true
	e.stopping.Unlock()
	e.worker.task.Truncate(0) // the report holds the forwarded variables
	d.claim(e.process.Mark, true)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resting = append(l.resting, e); len(l.resting) > mostResting {
		go func(oldest *execution) {
			<-oldest.ended
			d.discard(oldest.worker)
		}(l.resting[0])
		l.resting = slices.Delete(l.resting, 0, 1)
	}
}

// take returns the session's latest command whose shell rests and whose output
// is all out, or nil.
func (l *lounge) take(s *session, merged bool) *execution {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, e := range slices.Backward(l.resting) {
		if e.session == s && e.worker.merged == merged && closed(e.ended) {
			l.resting = slices.Delete(l.resting, i, i+1)
			return e
		}
	}
	return nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// resume gives the task to a resting shell. If it returns false, nothing of the
// command has run.
func (e *execution) resume(task shell.Task, user proc.User) bool {
	if !plain(e.cmd) {
		return false
	}
	last := e.d.pool.lounge.take(e.session, task.Merge)
	if last == nil {
		return false
	}
	w := last.worker
	w.drain.to.Store(&e.out)
	if code := task.Resume(*last.after, w.files); code != "" && w.user.Equal(user) {
		if _, err := w.task.WriteAt([]byte(code), 0); err == nil && e.d.wake(w) {
			e.before, e.worker, e.pipes, e.process = task.State, w, w.pipes, w.process
			return true
		}
	}
	w.drain.to.Store(&output{})
	e.d.discard(w)
	return false
}

// wake reports whether a resting shell has begun its task. If not, it is dead.
func (d *daemon) wake(w *worker) bool {
	w.turn++
	w.process.Begin()
	fmt.Fprintln(w.wake, w.turn)
	answered := make(chan struct{})
	defer close(answered)
	defer time.AfterFunc(nudgeWait, func() {
		d.parent.SignalGroup(w.process, syscall.SIGCONT) // a command may have stopped it
		select {
		case <-answered:
		case <-time.After(answerWait):
			d.parent.End(w.process, 0)
		}
	}).Stop()
	for {
		if answer := w.hear(); answer == shell.Starting || answer == 0 {
			return answer == shell.Starting
		}
	}
}
