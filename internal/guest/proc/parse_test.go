//go:build linux

package proc

import (
	"os"
	"reflect"
	"strings"
	"testing"
)

const (
	passwd = "root:x:0:0::/root:/bin/sh\r\nbroken\nbad:x:y:z::/:\napp:x:1000:100:App:/home/app:/bin/sh"
	groups = "users:x:100:\nvideo:x:44:other,app\nstaff:x:50:apple\n"
)

func TestLookup(t *testing.T) {
	for spec, want := range map[string]User{
		"":          {Name: "root", Home: "/root"},
		"app":       {UID: 1000, GID: 100, Groups: []uint32{44}, Name: "app", Home: "/home/app"},
		"1000:7":    {UID: 1000, GID: 7, Name: "app", Home: "/home/app"},
		"555:staff": {UID: 555, GID: 50},
	} {
		if got, err := lookup(spec, passwd, groups); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q is %+v, %v", spec, got, err)
		}
	}
	for _, spec := range []string{"bad", "broken", "-1", "4294967295", "app:none"} {
		if got, err := lookup(spec, passwd, groups); err == nil {
			t.Errorf("%q is %+v", spec, got)
		}
	}
}

func TestALongAccountFileIsReadWhole(t *testing.T) {
	for _, size := range []int{0, 2047, 2048, 2049, 1 << 20} {
		path, text := t.TempDir()+"/passwd", strings.Repeat("x", size)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil || readWhole(path) != text {
			t.Errorf("%d bytes of %d were read: %v", len(readWhole(path)), size, err)
		}
	}
}

// To the kernel, an id of -1 means "stay as you are", which is root.
func FuzzLookup(f *testing.F) {
	f.Add("app:video", passwd, groups)
	f.Fuzz(func(t *testing.T, spec, passwd, group string) {
		u, _ := lookup(spec, passwd, group)
		for _, id := range append(u.Groups, u.UID, u.GID) {
			if int32(id) < 0 {
				t.Errorf("%q is %+v", spec, u)
			}
		}
	})
}

// A process chooses its own name, and must not hide behind it.
func FuzzParseEntry(f *testing.F) {
	f.Add("sleep")
	f.Add("a) Z 1 1 1 (")
	f.Fuzz(func(t *testing.T, name string) {
		parseEntry(name, name)
		status := "Name:\t" + strings.ReplaceAll(name, "\n", `\n`) + "\nUid:\t5\t6\t6\t6\nGid:\t8\t9\t9\t9\n"
		e, ok := parseEntry("40 ("+name+") S 30 40 20 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 99", status)
		if want := (Entry{Parent: 30, Group: 40, Session: 20, Threads: 3, Started: 99, UID: 5, GID: 8}); !ok || e != want {
			t.Errorf("it is %+v, %v", e, ok)
		}
	})
}
