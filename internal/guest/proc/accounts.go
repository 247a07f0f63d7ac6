//go:build linux

package proc

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// Accounts are the account files as they were at one moment.
type Accounts struct{ passwd, group string }

// ReadAccounts takes a file that is missing to be empty.
func ReadAccounts() Accounts { return Accounts{readWhole("/etc/passwd"), readWhole("/etc/group")} }

// Names gives the number where there is no name.
func (a Accounts) Names(uid, gid uint32) (user, group string) {
	name := func(file string, id uint32) string {
		number := strconv.FormatUint(uint64(id), 10)
		if f := findRecord(file, number, 3); f != nil {
			return f[0]
		}
		return number
	}
	return name(a.passwd, uid), name(a.group, gid)
}

// Add makes an account with no password and a group of its own, under the first
// number from 1000 that is free.
func (a Accounts) Add(name, home, shell string) error {
	id := 1000
	for findRecord(a.passwd, strconv.Itoa(id), 3) != nil || findRecord(a.group, strconv.Itoa(id), 3) != nil {
		id++
	}
	gid := strconv.Itoa(id)
	if f := findRecord(a.group, name, 3); f != nil {
		gid = f[2]
	} else if err := appendRecord("/etc/group", a.group, name+":*:"+gid+":"); err != nil {
		return err
	}
	return appendRecord("/etc/passwd", a.passwd, fmt.Sprintf("%s:*:%d:%s::%s:%s", name, id, gid, home, shell))
}

// Has reports whether uid has an account.
func (a Accounts) Has(uid uint32) bool {
	return findRecord(a.passwd, strconv.FormatUint(uint64(uid), 10), 3) != nil
}

// Ensure makes an account and a group for the host's user, unless their numbers have them.
// They take that user's name if it is plain and free.
func (a Accounts) Ensure(user wire.Owner, home, shell string) error {
	name := func(file string, id int) string {
		plain := user.Name != "" && strings.Trim(user.Name, "abcdefghijklmnopqrstuvwxyz0123456789_-.") == "" && user.Name[0] >= '_'
		if plain && findRecord(file, user.Name, 3) == nil {
			return user.Name
		}
		return fmt.Sprint("user", id)
	}
	if findRecord(a.group, strconv.Itoa(user.GID), 3) == nil {
		if err := appendRecord("/etc/group", a.group, fmt.Sprintf("%s:*:%d:", name(a.group, user.GID), user.GID)); err != nil {
			return err
		}
	}
	if a.Has(uint32(user.UID)) {
		return nil
	}
	return appendRecord("/etc/passwd", a.passwd, fmt.Sprintf("%s:*:%d:%d::%s:%s", name(a.passwd, user.UID), user.UID, user.GID, home, shell))
}

func appendRecord(path, old, record string) error {
	if old != "" && !strings.HasSuffix(old, "\n") {
		record = "\n" + record
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(record + "\n")
	return cmp.Or(err, f.Close())
}
