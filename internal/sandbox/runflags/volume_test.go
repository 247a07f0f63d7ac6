package runflags_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
)

func volumes() map[string]engine.Mount {
	bind := func(source, target string, readOnly bool, options ...string) engine.Mount {
		return engine.Mount{Kind: engine.Bind, Source: source, Target: target, ReadOnly: readOnly, Options: options}
	}
	return map[string]engine.Mount{
		"/a/../b/:/c//d/":     bind("/b", "/c/d", false),
		"~:/h:RO":             bind("/home/me", "/h", true),
		"~/a b,c:/d:z,ro,z":   bind("/home/me/a b,c", "/d", true, "z"),
		".:/w:rw,Z,rslave":    bind("/work/a:b", "/w", false, "Z", "rslave"),
		"../x:/w:cached":      bind("/work/x", "/w", false, "cached"),
		"sub/dir:/w":          bind("/work/a:b/sub/dir", "/w", false),
		`C:\Users\me:/u:ro`:   bind(`C:\Users\me`, "/u", true),
		"d:/data:/data":       bind("d:/data", "/data", false),
		"cache_1.x:/c:nocopy": {Kind: engine.Volume, Source: "cache_1.x", Target: "/c", Options: []string{"nocopy"}},
		"/anonymous":          {Kind: engine.Volume, Target: "/anonymous"},

		`type=bind,"source=/a,b",target=/c:d,ro=true,relabel=shared`: bind("/a,b", "/c:d", true, "z"),
		"type=volume,dst=/v,readonly,volume-nocopy":                  {Kind: engine.Volume, Target: "/v", ReadOnly: true, Options: []string{"nocopy"}},
		"type=tmpfs,dst=/t,tmpfs-size=64m,exec":                      {Kind: engine.Tmpfs, Target: "/t", Options: []string{"size=64m", "exec"}},
	}
}

func volumeHost() runflags.Host { return runflags.Host{Home: "/home/me", Dir: "/work/a:b"} }

func TestParseVolume(t *testing.T) {
	for text, want := range volumes() {
		if got, err := runflags.ParseVolume(text, volumeHost()); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "absolute", "data": "absolute", "./a": "absolute", "/a:": "absolute", "/a:b": "absolute", "/a:ro": "absolute", `C:\a`: "absolute",
		":/b": "source is empty", "/a:/": "at /", "/a:/b:": "unknown mode", "/a:/b:rx": `"rx"`, "/a:/b:ro:z": "colons",
		"/a:/b:ro,rw": "contradict", "/a:/b:z,Z": "contradict", "/a:/b:nocopy": "does not apply", "vol:/b:shared": "does not apply",
		"~you/a:/b": "your own home", "my data:/b": "./my data", "$PWD:/b": "volume's name", "/a\n:/b": "line break",
		"type=nfs,dst=/b": "nfs", "type=bind,dst=/b": "needs a source", "type=tmpfs,src=a,dst=/b": "no source",
		"type=bind,src=/a,dst=/b,ro=yes": "true or false", "type=volume,dst=/b,volume-opt=password=x": `"volume-opt"`, `type="`: "KEY=VALUE",
	} {
		if _, err := runflags.ParseVolume(text, volumeHost()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzVolume(f *testing.F) {
	for text := range volumes() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := runflags.ParseVolume(text, volumeHost())
		if err != nil {
			return
		}
		formatted := runflags.FormatVolume(m)
		if again, err := runflags.ParseVolume(formatted, runflags.Host{}); err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("%+v was written as %q, and read as %+v, %v", m, formatted, again, err)
		}
	})
}
