//go:build linux

package daemon

import (
	"os"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func (d *daemon) measure(_ *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	m := &wire.Measures{Limits: proc.ReadLimits(os.DirFS("/"))}
	var shm syscall.Statfs_t
	if syscall.Statfs("/dev/shm", &shm) == nil {
		m.ShmSize = int64(shm.Blocks) * shm.Bsize
	}
	if err := proc.CheckSignals(); err != nil {
		m.NoSignals = err.Error()
	}
	user, err := proc.Lookup(d.boot.User)
	if err != nil {
		return nil, err
	}
	err = proc.As(user, func() error {
		for _, target := range req.Paths {
			m.Mounts = append(m.Mounts, tryAccess(string(target)))
		}
		return nil
	})
	for i, access := range m.Mounts {
		if d.giver != nil && access.Target == d.boot.HostDir.Target && access.Owner == 0 {
			m.Mounts[i].Owner = d.giver.UID
		}
	}
	return &wire.Reply{Measures: m}, err
}

// tryAccess reads and writes in a mount. The file that it writes has no name, so no
// watcher sees it and no kill leaves it behind.
func tryAccess(target string) wire.Access {
	const (
		unnamed  = 0x400000 | syscall.O_DIRECTORY // O_TMPFILE
		writable = 2                              // W_OK
	)
	a := wire.Access{Target: target, Owner: syscall.Geteuid()}
	if fd, err := syscall.Open(target, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0); err == nil {
		syscall.Close(fd)
	} else if err != syscall.ENXIO { // a socket cannot be opened
		a.CannotRead = err.Error()
	}
	fd, err := syscall.Open(target, unnamed|syscall.O_WRONLY|syscall.O_CLOEXEC, 0o600)
	switch err {
	case nil:
		var stat syscall.Stat_t
		if syscall.Fstat(fd, &stat) == nil {
			a.Owner = int(stat.Uid)
		}
		_, err = syscall.Write(fd, []byte{0})
		syscall.Close(fd)
	case syscall.EOPNOTSUPP, syscall.EISDIR, syscall.ENOTDIR, syscall.EINVAL:
		// The mount is a file, or its file system has no unnamed files.
		err = syscall.Access(target, writable)
	}
	if err != nil {
		a.CannotWrite = err.Error()
	}
	return a
}
