//go:build unix

package keeper

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// start connects to a new keeper, unless another client has just started one.
// The socket listens before the keeper runs, so nobody has to wait and try again.
func start(ctx context.Context, socket string, argv ...string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	lock := flock.New(filepath.Join(filepath.Dir(socket), "lock"))
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	if conn, err := net.Dial("unix", socket); err == nil {
		return conn, nil
	}

	os.Remove(socket) // that of a keeper that was killed
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, err
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	if err := spawn(listener, argv); err != nil {
		conn.Close()
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return conn, nil
}

// spawn starts a process that holds nothing of the caller's: no terminal, no
// directory and no open file.
func spawn(listener *net.UnixListener, argv []string) error {
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	withholdOpenFiles()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", []*os.File{file}, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	go cmd.Wait()
	return nil
}

// withholdOpenFiles keeps this process's files from its children. Go would pass on those that
// it has inherited, such as the lock of flock(1) or a pipe whose end someone is waiting for.
func withholdOpenFiles() {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return
	}
	defer dir.Close()
	// On macOS, ReadDir would stat each entry, and give up at a kqueue (golang/go#80143).
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if fd, _ := strconv.Atoi(name); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}
