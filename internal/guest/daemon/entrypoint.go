//go:build linux

package daemon

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

const (
	handOverPipe = wire.RunDir + "/handover"
	handOverWait = 10 * time.Second
)

// HandOver is the command that the image's entrypoint is given. It passes on
// the environment that the entrypoint has set up.
func HandOver() error {
	f, err := os.OpenFile(handOverPipe, os.O_WRONLY, 0)
	if err != nil {
		return fmt.Errorf("this program is hutch's own, and has nothing to do here: %w", err)
	}
	if err := json.NewEncoder(f).Encode(parseEnv(os.Environ())); err != nil {
		return err
	}
	// An entrypoint that waits for its command cleans up when it ends.
	for os.Getppid() != 1 {
		time.Sleep(time.Hour)
	}
	return nil
}

// releaseEntrypoint starts the image's entrypoint, unless that has been done.
func (d *daemon) releaseEntrypoint() { d.entrypoint.Do(func() { go d.runEntrypoint() }) }

// awaitEntrypoint returns once the image's entrypoint has had its turn.
func (d *daemon) awaitEntrypoint() {
	d.releaseEntrypoint()
	<-d.ready
}

// runEntrypoint lets the image's entrypoint run until it hands over, ends, or
// has taken too long. Sessions then start from the environment that it made.
func (d *daemon) runEntrypoint() {
	ready := sync.OnceFunc(func() { close(d.ready) })
	defer ready()
	if d.boot.Held {
		makeUserDirs(d.boot) // the host may have emptied the mounts that they were in
	}
	if len(d.boot.Entrypoint) == 0 {
		return
	}
	name := strings.Join(d.boot.Entrypoint, " ")
	syscall.Mkfifo(handOverPipe, 0)
	defer os.Remove(handOverPipe)
	os.Chmod(handOverPipe, 0o622) // it may have changed user by then
	pipe, err := os.OpenFile(handOverPipe, os.O_RDWR, 0)
	var process *proc.Process
	var given env
	log := &tail{done: make(chan struct{})}
	if err == nil {
		defer pipe.Close()
		process, given, err = d.startEntrypoint(log)
	}
	if err != nil {
		d.notify("the image's entrypoint (%s) cannot start: %v; the sandbox runs without it", name, err)
		return
	}
	handed := make(chan env, 1)
	go func() {
		var e env
		json.NewDecoder(io.LimitReader(pipe, 4<<20)).Decode(&e)
		handed <- e
	}()
	late := make(chan struct{})
	defer d.parent.AfterFunc(handOverWait, func() { close(late) })()
	var left env
	select {
	case left = <-handed:
	case <-process.Exited:
		pipe.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		if left = <-handed; left == nil {
			d.notify("the image's entrypoint (%s) exited with code %d and did not hand over; the sandbox runs without it%s", name, process.Code(), log.quote())
		}
	case <-late:
		d.notify("the image's entrypoint (%s) has not handed over after %v; it runs on in the background, and sessions start without the variables that it sets", name, handOverWait)
		ready()
		// Writing to the pipe is now open to the agent, so nothing is taken from it.
		<-handed
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, value := range left {
		// Sessions run as the image's user, whoever the entrypoint became.
		personal := name == "HOME" || name == "USER" || name == "LOGNAME"
		if value != given[name] && !personal {
			d.baseEnv[name] = value
		}
	}
}

func (d *daemon) startEntrypoint(log *tail) (*proc.Process, env, error) {
	user, err := proc.Lookup(d.boot.User)
	if err != nil {
		return nil, nil, err
	}
	d.mu.Lock()
	given := userEnv(user, d.baseEnv, d.settings.Env)
	d.mu.Unlock()
	path := lookPath(d.boot.Entrypoint[0], given["PATH"])
	if path == "" {
		return nil, nil, os.ErrNotExist
	}
	pipes, err := openPipes(user)
	if err != nil {
		return nil, nil, err
	}
	process, err := d.parent.Start(proc.Spec{
		Path: path, Argv: append(d.boot.Entrypoint, wire.Program), Env: formatEnv(given),
		Dir: d.boot.ImageDir, User: user, Files: []int{pipes.theirs[0], pipes.theirs[1], pipes.theirs[1]},
	})
	pipes.handOff()
	pipes.stdin.Close()
	pipes.stderr.Close()
	go log.follow(pipes.stdout)
	if err == nil {
		d.claim(process.Mark, true)
	}
	return process, given, err
}

// tail keeps the end of a program's output.
type tail struct {
	done chan struct{}
	mu   sync.Mutex
	text []byte
}

func (t *tail) follow(f *os.File) {
	defer close(t.done)
	defer f.Close()
	buf := make([]byte, 1024)
	for {
		n, err := f.Read(buf)
		t.mu.Lock()
		t.text = append(t.text, buf[:n]...)
		t.text = t.text[max(0, len(t.text)-len(buf)):]
		t.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (t *tail) quote() string {
	select {
	case <-t.done:
	case <-time.After(200 * time.Millisecond):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if text := strings.TrimSpace(string(t.text)); text != "" {
		return fmt.Sprintf(". Its log ends: %q", text)
	}
	return ""
}
