//go:build linux

package daemon

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// The account that programs written for E2B take for granted.
const (
	plainUser = "user"
	plainHome = "/home/user"
)

// A caller is whom a stateless request acts for.
type caller struct {
	proc.User
	vars      env
	home, dir string
}

func (d *daemon) findCaller(want wire.Caller) (*caller, error) {
	d.awaitEntrypoint()
	owner, err := proc.Lookup(d.boot.User)
	user := owner
	if want.User != "" {
		user, err = d.findUser(want.User, owner)
	}
	if err == nil {
		err = proc.CanBe(user)
	}
	if err != nil {
		return nil, &wire.Error{Code: wire.NoUser, Message: err.Error()}
	}
	var own env
	if user.UID != owner.UID {
		own = identity(user)
	}
	d.mu.Lock()
	c := &caller{User: user, vars: d.commandEnvLocked(user)}
	d.mu.Unlock()
	maps.Copy(c.vars, own)
	c.home = string(c.vars["HOME"])
	if want.User == plainUser {
		c.furnish()
	}
	if c.dir = c.home; want.Dir != "" {
		c.dir = c.resolve(want.Dir)
		makeDirFor(user, c.dir)
		if want.User == plainUser {
			c.adoptDir(slices.Contains(d.boot.Own, c.dir))
		}
	}
	return c, nil
}

func (d *daemon) findUser(name string, owner proc.User) (proc.User, error) {
	user, err := proc.Lookup(name)
	switch {
	case err == nil:
	case name == "root":
		return proc.Lookup("0")
	case name == plainUser && (owner.UID != 0 || proc.CanBe(proc.User{UID: 1}) != nil):
		return owner, nil // which is as plain a user as there is here
	case name == plainUser:
		d.enrolling.Lock()
		defer d.enrolling.Unlock()
		if _, err := proc.Lookup(name); err != nil {
			if err := proc.ReadAccounts().Add(name, plainHome, cmp.Or(d.findShell(true), "/bin/sh")); err != nil {
				return user, fmt.Errorf("the image has no account %q, and it cannot be added (%v); add it to the image, or name another user", name, err)
			}
		}
		return proc.Lookup(name)
	}
	return user, err
}

// furnish makes a home that is missing, as it is after each start if /home is
// in memory. It appears whole, since other requests may be about to use it.
func (c *caller) furnish() {
	if _, err := os.Lstat(c.home); c.home != plainHome || err == nil {
		return
	}
	os.MkdirAll(filepath.Dir(c.home), 0o755)
	temp, err := os.MkdirTemp(filepath.Dir(c.home), ".hutch-")
	if err != nil {
		return
	}
	defer os.RemoveAll(temp)
	for _, name := range []string{"/.profile", "/.bashrc"} {
		if text, err := os.ReadFile("/etc/skel" + name); err == nil && os.WriteFile(temp+name, text, 0o644) == nil {
			c.give(temp + name)
		}
	}
	os.Chmod(temp, 0o755)
	c.give(temp)
	os.Rename(temp, c.home)
}

// adoptDir takes over an empty working directory, which was made for root. One
// that is mounted from the host stays as it is.
func (c *caller) adoptDir(ownMount bool) {
	var dir, root syscall.Stat_t
	if syscall.Lstat(c.dir, &dir) != nil || dir.Uid != 0 || dir.Mode&syscall.S_IFMT != syscall.S_IFDIR || dir.Mode&0o002 != 0 {
		return
	}
	inImage := syscall.Stat("/", &root) == nil && root.Dev == dir.Dev
	inMemory := ownMount && isTmpfs(c.dir)
	if (inImage || inMemory) && isEmpty(c.dir) {
		c.give(c.dir)
	}
}

// resolve makes a path absolute.
func (c *caller) resolve(name wire.Text) string {
	path := expandHome(string(name), c.home)
	if !filepath.IsAbs(path) {
		return filepath.Join(c.dir, path)
	}
	return filepath.Clean(path)
}

// give hands over what the guest has just made. Some mounts have no owners.
func (c *caller) give(path string) {
	if self := proc.Self(); c.UID != self.UID || c.GID != self.GID {
		os.Lchown(path, int(c.UID), int(c.GID))
	}
}
