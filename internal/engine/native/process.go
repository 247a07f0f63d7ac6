//go:build linux

package native

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch/internal/guest/monitor"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
)

// monitorProgram returns the monitor's file. It is not the copy of the guest that
// containers have mounted, so that none of them has a way to it.
func (e *Engine) monitorProgram(ctx context.Context) (string, error) {
	e.installing.Lock()
	defer e.installing.Unlock()
	if e.monitorFile != "" && exists(e.monitorFile) {
		return e.monitorFile, nil
	}
	program, err := e.guest(ctx, runtime.GOARCH)
	if err != nil {
		return "", err
	}
	path := e.path("bin", "monitor-"+guestbin.Checksum(program))
	if info, err := os.Stat(path); err != nil || info.Size() != int64(len(program)) || info.Mode()&0o100 == 0 {
		// An older guest would take the role's name for a call from an image's entrypoint.
		if !bytes.Contains(program, []byte(monitor.Role)) {
			return "", fmt.Errorf("the guest program is too old for %s; supply one from this version of hutch", engineName)
		}
		draft := path + "." + newID()[:8]
		defer os.Remove(draft)
		if err := cmp.Or(home.WriteFile(draft, program), os.Chmod(draft, 0o700), os.Rename(draft, path)); err != nil {
			return "", err
		}
	}
	e.monitorFile = path
	return path, nil
}

// A process is a stage of the monitor's program that has been started, and is root in
// its user namespace. Closing stdin makes it give up.
type process struct {
	cmd   *exec.Cmd
	stdio *stdio
}

// stdio has both ends of a program's three pipes.
type stdio struct {
	stdin, stdout, stderr *os.File
	theirs                []*os.File
}

func newStdio() (*stdio, error) {
	inR, inW, err1 := os.Pipe()
	outR, outW, err2 := os.Pipe()
	errR, errW, err3 := os.Pipe()
	s := &stdio{inW, outR, errR, []*os.File{inR, outW, errW}}
	if err := cmp.Or(err1, err2, err3); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stdio) close() { monitor.CloseAll(append(s.theirs, s.stdin, s.stdout, s.stderr)) }

// complaint waits for the end of stderr, and returns its start as an error, or nil.
func (s *stdio) complaint() error {
	said, _ := io.ReadAll(io.LimitReader(s.stderr, 8<<10))
	io.Copy(io.Discard, s.stderr)
	if text := strings.TrimSpace(strings.ToValidUTF8(string(said), "")); text != "" {
		return errors.New(strings.TrimPrefix(text, "hutch guest: "))
	}
	return nil
}

// startProcess passes files from descriptor 3 on. The caller waits for the command, and closes stdio.
func (e *Engine) startProcess(ctx context.Context, namespaces uintptr, files []*os.File, args ...string) (*process, error) {
	program, err := e.monitorProgram(ctx)
	if err != nil {
		return nil, err
	}
	attr := &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true}
	if e.rootless() {
		// The program starts before it has an id there, and only ambient capabilities survive that.
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		last, _ := strconv.Atoi(e.read("/proc/sys/kernel/cap_last_cap"))
		for c := range last + 1 {
			attr.AmbientCaps = append(attr.AmbientCaps, uintptr(c))
		}
	}
	p := new(process)
	if p.stdio, err = newStdio(); err != nil {
		return nil, err
	}
	err = poll(ctx, func() (bool, error) {
		p.cmd = &exec.Cmd{
			Path: program, Args: append([]string{program, monitor.Role}, args...), Dir: "/", SysProcAttr: attr,
			Env:   []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"},
			Stdin: p.stdio.theirs[0], Stdout: p.stdio.theirs[1], Stderr: p.stdio.theirs[2], ExtraFiles: files,
		}
		// Another thread's child may hold the new file open for a moment.
		if err := p.cmd.Start(); !errors.Is(err, syscall.ETXTBSY) {
			return true, err
		}
		return false, nil
	})
	monitor.CloseAll(p.stdio.theirs)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOSPC) {
		err = fmt.Errorf("%w: this machine refuses new namespaces; inside a container, hutch needs --privileged, and otherwise see the sysctl user.max_user_namespaces", err)
	} else if err == nil && e.rootless() {
		err = e.mapIDs(p.cmd.Process.Pid)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// close waits for the process, which gives up any work that it has not done.
func (p *process) close() {
	if p.stdio.close(); p.cmd.Process != nil && p.cmd.ProcessState == nil {
		p.cmd.Wait()
	}
}

func (m machine) mapIDs(pid int) error {
	var mapping errgroup.Group
	for program, ids := range map[string][]string{"newuidmap": m.uids, "newgidmap": m.gids} {
		mapping.Go(func() error {
			out, err := exec.Command(m.find(program), append([]string{strconv.Itoa(pid)}, ids...)...).CombinedOutput()
			if err != nil {
				return fmt.Errorf("%s failed (%v: %s); it must be setuid root, and hutch must not run under no-new-privileges", program, err, bytes.TrimSpace(out))
			}
			return nil
		})
	}
	return mapping.Wait()
}

// chore does work that takes root's rights over the store's files. archive may be nil.
func (e *Engine) chore(ctx context.Context, c monitor.Chore, archive io.Reader) error {
	var namespaces uintptr
	if c.Files != nil {
		namespaces = syscall.CLONE_NEWNS
	}
	p, err := e.startProcess(ctx, namespaces, nil, monitor.DoChore)
	if err != nil {
		return err
	}
	defer p.close()
	return p.stdio.feed(ctx, c, archive, p.cmd.Wait)
}

// feed gives a chore to the program at the other end, and returns once wait has.
func (s *stdio) feed(ctx context.Context, c monitor.Chore, archive io.Reader, wait func() error) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { s.stdin.Close() })()
	go func() {
		// A line ending after the JSON would be taken for the archive's first byte.
		s.stdin.Write(data)
		if archive != nil {
			if _, err := io.Copy(s.stdin, io.MultiReader(archive, bytes.NewReader(make([]byte, 1024)))); err != nil {
				s.stdin.Close()
			}
		}
	}()
	if err := wait(); err != nil {
		return cmp.Or(ctx.Err(), s.complaint(), err)
	}
	return nil
}

// removeAll deletes the paths in order, whoever owns what is in them.
func (e *Engine) removeAll(ctx context.Context, paths ...string) error {
	err := monitor.RemoveAll(paths...)
	if errors.Is(err, fs.ErrPermission) && e.rootless() {
		return e.chore(ctx, monitor.Chore{Remove: paths}, nil)
	}
	return err
}
