//go:build linux

package monitor

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// maxLog bounds the log, which is emptied when it has grown to that.
const maxLog = 1 << 20

type monitor struct {
	Container
	children *children
	output   *os.File      // what the container and its helpers write to
	logged   chan struct{} // closed once all of that is in the log
}

// runMonitor has been given n descriptors.
func runMonitor(n int) error {
	// Anywhere else, ending every process would end the host's.
	if os.Getpid() != 1 {
		return errors.New("a monitor must be the first process of its namespace")
	}
	for fd := lockFD; fd < n; fd++ {
		syscall.CloseOnExec(fd)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	syscall.SetNonblock(0, true)
	stdin := os.NewFile(0, "stdin")
	m := &monitor{children: newChildren()}
	if err := json.NewDecoder(stdin).Decode(&m.Container); err != nil {
		return err
	}
	if err := m.openLog(); err != nil {
		return err
	}
	first, err := m.start(whenEnded(stdin))
	if err != nil {
		m.clearUp()
		log, _ := os.ReadFile(m.Log)
		return errors.New(strings.TrimSpace(fmt.Sprintf("%v\n%s", err, log[max(0, len(log)-2048):])))
	}
	os.Stdout.Write([]byte{1})
	go m.serve()
	stdin.SetReadDeadline(time.Now())
	trimming := time.AfterFunc(time.Second, debug.FreeOSMemory)
	defer trimming.Stop()
	for {
		select {
		case <-stop: // the machine is shutting down
			syscall.Kill(first.pid, syscall.SIGTERM)
		case code := <-first.exited:
			exit := strconv.Itoa(code)
			if code != 0 && m.Traces.outOfMemory() {
				exit += " " + OutOfMemory
			}
			os.WriteFile(m.Exit, []byte(exit), 0o600)
			m.clearUp()
			if m.Removal != nil {
				return m.Removal.Do()
			}
			return nil
		}
	}
}

// start returns the container's first process.
func (m *monitor) start(calledOff <-chan struct{}) (*child, error) {
	if err := isolateMounts(); err != nil {
		return nil, err
	}
	// The runtime looks its children up by the numbers that they have here.
	if err := mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""); err != nil {
		return nil, err
	}
	// A user namespace may cover a mount that it has inherited, but not remove it.
	if m.Hide != "" && syscall.Unmount(m.Hide, syscall.MNT_DETACH) != nil {
		if err := mount("tmpfs", m.Hide, "tmpfs", 0, ""); err != nil {
			return nil, err
		}
	}
	if err := m.Files.mountScratch(); err != nil {
		return nil, err
	}
	mounted := make(chan error)
	go func() { mounted <- m.Files.mountAll() }()
	connected, err := m.startNetwork()
	if err := cmp.Or(err, <-mounted); err != nil {
		return nil, err
	}
	await := func(step func() error) error {
		done := make(chan error, 1)
		go func() { done <- step() }()
		select {
		case err := <-done:
			return err
		case <-calledOff:
			return errCalledOff
		}
	}
	if m.Network != nil && m.Network.First {
		if err := await(connected); err != nil {
			return nil, err
		}
	}
	if err := await(func() error { return m.children.run(m.Runtime, nil, m.output, m.output) }); err != nil {
		return nil, err
	}
	text, _ := os.ReadFile(m.PIDFile)
	pid, err := strconv.Atoi(string(bytes.TrimSpace(text)))
	if err != nil {
		return nil, errors.New("the runtime has not said which process is the container's")
	}
	return m.children.adopt(pid), await(connected)
}

func (m *monitor) openLog() error {
	log, err := os.OpenFile(m.Log, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	m.output, m.logged = w, make(chan struct{})
	go func() {
		defer close(m.logged)
		buf := make([]byte, 4<<10)
		for size := 0; ; {
			n, err := r.Read(buf)
			if size += n; size > maxLog {
				log.Truncate(0)
				size = n
			}
			if log.Write(buf[:n]); err == io.EOF {
				return
			}
		}
	}()
	return nil
}

// clearUp ends all that is left of the container.
func (m *monitor) clearUp() {
	m.children.killAll()
	m.output.Close()
	select {
	case <-m.logged:
	case <-time.After(time.Second): // the pipe has been passed to a process elsewhere
	}
	os.Chdir("/")
	syscall.Unmount(m.Files.Scratch, syscall.MNT_DETACH)
	m.Traces.Remove()
}
