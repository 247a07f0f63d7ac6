package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestParsePlace(t *testing.T) {
	for arg, want := range map[string]place{
		"file":               {path: "file"},
		"./a:/b":             {path: "./a:/b"},
		"/a:b":               {path: "/a:b"},
		"dir/a:b":            {path: "dir/a:b"},
		"web:/srv":           {true, "web", "/srv"},
		"web:":               {true, "web", "."},
		"web:notes/a:b":      {true, "web", "notes/a:b"},
		"chat:42:/workspace": {true, "chat:42", "/workspace"},
		"team/web:/srv":      {true, "team/web", "/srv"},
		":/a:/b":             {true, "", "/a:/b"},
	} {
		if got := parsePlace(arg); got != want {
			t.Errorf("%q: got %+v, want %+v", arg, got, want)
		}
	}
}

func FuzzParsePlace(f *testing.F) {
	f.Add("chat:42:/workspace")
	f.Add("./a:b")
	f.Fuzz(func(t *testing.T, arg string) {
		p := parsePlace(arg)
		if whole := p.sandbox + ":" + p.path; p.inside && whole != arg && whole != arg+"." || !p.inside && p.path != arg {
			t.Errorf("%q became %+v", arg, p)
		}
		if p.inside && (strings.HasPrefix(arg, "/") || strings.HasPrefix(arg, "./")) {
			t.Errorf("%q is the host's", arg)
		}
	})
}

func FuzzParsePorts(f *testing.F) {
	for _, seed := range []string{"3000", "0:80", "0", "65536", "1:2:3", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		local, remote, err := parsePorts(arg)
		if err != nil {
			return
		}
		l, r, err := parsePorts(fmt.Sprint(local, ":", remote))
		if err != nil || l != local || r != remote || local < 0 || remote < 1 || max(local, remote) > 65535 {
			t.Errorf("%q became %d:%d", arg, local, remote)
		}
	})
}
