//go:build linux

package daemon

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
)

// Init prepares the container as root, and then becomes the image's own init, which so
// is still PID 1. That init starts its services before it starts the daemon, and they
// need the image's files. s6-overlay also wants /run to be its user's.
func Init() error {
	boot, err := readBoot()
	if err = cmp.Or(err, proc.CheckSignals()); err != nil {
		return err
	}
	prepare(boot)
	user, err := proc.Lookup(boot.InitUser)
	if err != nil {
		return err
	}
	if user.UID != 0 || user.GID != 0 {
		os.Chown("/run", int(user.UID), int(user.GID))
		os.Setenv("HOME", homeOf(user, boot))
		if err := proc.Become(user); err != nil {
			return err
		}
	}
	argv := os.Args[2:]
	return fmt.Errorf("cannot start the image's init %s: %w", argv[0], syscall.Exec(argv[0], argv, os.Environ()))
}
