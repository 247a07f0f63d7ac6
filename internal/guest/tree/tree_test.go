//go:build unix

package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tempDir can be cleaned up whatever modes are left in it.
func tempDir(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() { Empty(dir, nil) })
	return dir
}

// write makes files that hold their own names.
func write(t testing.TB, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644))
	}
}

// survey describes all that a copy keeps, by relative path.
func survey(t testing.TB, dir string, skip ...string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if slices.Contains(skip, path) {
			return filepath.SkipDir
		} else if err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path)
		switch about := fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano()); {
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := os.Readlink(path)
			found[name] = "link to " + target
			return err
		case info.Mode().IsRegular():
			content, err := os.ReadFile(path)
			found[name] = fmt.Sprintf("%s, %d names: %s", about, info.Sys().(*syscall.Stat_t).Nlink, content)
			return err
		default:
			found[name] = about
			return nil
		}
	}))
	return found
}

func same(t testing.TB, got, want map[string]string) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	for name := range all {
		if got[name] != want[name] {
			t.Fatalf("%q is %.200q, want %.200q", name, got[name], want[name])
		}
	}
}

func wantNames(t testing.TB, dir, want string) {
	t.Helper()
	if got := strings.Join(slices.Sorted(maps.Keys(survey(t, dir))), " "); got != want {
		t.Errorf("there is %q, want %q", got, want)
	}
}

func pack(t testing.TB, src string, o Options) *bytes.Reader {
	t.Helper()
	var archive bytes.Buffer
	must(t, Pack(&archive, src, o))
	return bytes.NewReader(archive.Bytes())
}

// grow fills dir with a random tree, and returns its files.
func grow(t *testing.T, r *rand.Rand, dir string, depth int, hardLinks bool) (files []string) {
	names := []string{"a", "a b", "-rf", "100%", "new\nline", "é", "...", " ", `back\slash`, "*", "\x1b[31m", strings.Repeat("long", 60)}
	if os.WriteFile(filepath.Join(dir, "\xff"), nil, 0o600) == nil { // not on every file system
		names = append(names, "caf\xe9")
	}
	for _, i := range r.Perm(len(names))[:r.IntN(7)] {
		path, mode := filepath.Join(dir, names[i]), fs.FileMode(r.IntN(0o1000))|0o400
		switch kind := r.IntN(6); {
		case kind == 0:
			must(t, os.Symlink([]string{"/absent", "../..", ".", names[r.IntN(len(names))]}[r.IntN(4)], path))
			continue
		case kind == 1 && hardLinks && len(files) > 0:
			must(t, os.Link(files[r.IntN(len(files))], path))
		case kind <= 3 && depth > 0:
			must(t, os.Mkdir(path, 0o700))
			files, mode = append(files, grow(t, r, path, depth-1, hardLinks)...), mode|0o100
		default:
			content := make([]byte, []int{0, 1, 511, 512, 513, bufferSize + 1}[r.IntN(6)])
			rand.NewChaCha8([32]byte{byte(r.Int())}).Read(content)
			must(t, os.WriteFile(path, content, 0o600))
			files = append(files, path)
		}
		when := time.Unix(r.Int64N(1<<31), r.Int64N(1e9))
		must(t, errors.Join(os.Chtimes(path, when, when), os.Chmod(path, mode)))
	}
	return files
}

func TestRoundTrip(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			src, dst := tempDir(t), tempDir(t)
			grow(t, rand.New(rand.NewPCG(seed, 0)), src, 2, true)
			var sent, received int64
			archive := pack(t, src, Options{Progress: func(n int64) { sent += n }})
			must(t, Unpack(archive, dst, "copy", Options{Progress: func(n int64) { received += n }}))
			same(t, survey(t, dst+"/copy"), survey(t, src))
			if size := Size(src); sent != size || received != size {
				t.Errorf("the size is %d, but progress came to %d and %d", size, sent, received)
			}

			// A second copy goes over read-only files and directories.
			must(t, Unpack(pack(t, src, Options{}), dst, "copy", Options{}))
			got, want := survey(t, dst+"/copy"), survey(t, src)
			got["."] = want["."]
			same(t, got, want)
		})
	}
}

func TestDuplicate(t *testing.T) {
	for seed := range uint64(10) {
		src, dst := tempDir(t), tempDir(t)+"/copy"
		grow(t, rand.New(rand.NewPCG(seed, 1)), src, 2, false)
		info, err := os.Lstat(src)
		must(t, errors.Join(err, Duplicate(src, dst, info)))
		same(t, survey(t, dst), survey(t, src))
		if err := Duplicate(src, dst, info); !errors.Is(err, fs.ErrExist) {
			t.Errorf("onto a copy: %v", err)
		}
	}
}

func TestExact(t *testing.T) {
	src := tempDir(t)
	write(t, src, "dir/program")
	if os.Getuid() == 0 {
		must(t, os.Chown(src+"/dir/program", 3_000_000, 5))
	}
	must(t, errors.Join(os.Chmod(src+"/dir/program", 0o755|fs.ModeSetuid), os.Chmod(src+"/dir", 0o777|fs.ModeSticky)))
	owner := func(dir string) int {
		info, err := os.Stat(dir + "/dir/program")
		must(t, err)
		return inodeOf(info).uid
	}
	exact, plain := tempDir(t)+"/copy", tempDir(t)+"/copy"
	must(t, Unpack(pack(t, src, Options{Exact: true}), exact, "", Options{Exact: true}))
	must(t, Unpack(pack(t, src, Options{Exact: true}), plain, "", Options{}))
	same(t, survey(t, exact), survey(t, src))
	if got := survey(t, plain)["dir/program"]; owner(exact) != owner(src) || owner(plain) != os.Getuid() || !strings.HasPrefix(got, "-rwxr-xr-x") {
		t.Errorf("the owners are %d and %d, and the plain copy is %s", owner(exact), owner(plain), got)
	}
}

func TestSkip(t *testing.T) {
	src, skip := tempDir(t), Options{Skip: []string{"a/mount", "b"}}
	write(t, src, "a/mount/x", "a/mounted", "b/x", "c")
	for _, o := range [][2]Options{{skip, {}}, {{}, skip}} {
		dst := tempDir(t)
		must(t, Unpack(pack(t, src, o[0]), dst, ".", o[1]))
		wantNames(t, dst, ". a a/mounted c")
	}

	outside := tempDir(t)
	write(t, outside, "kept")
	write(t, src, "locked/x")
	must(t, errors.Join(os.Chmod(src+"/locked", 0), os.Symlink(outside, src+"/link"), Empty(src, skip.Skip)))
	wantNames(t, src, ". a a/mount a/mount/x b b/x")
	wantNames(t, outside, ". kept")
}

func TestPackSpecialFiles(t *testing.T) {
	src, dst := tempDir(t), tempDir(t)
	write(t, src, "file")
	must(t, syscall.Mkfifo(src+"/fifo", 0o600))
	must(t, Unpack(pack(t, src, Options{}), dst, ".", Options{}))
	wantNames(t, dst, ". file")
	for name, want := range map[string]error{"/fifo": fs.ErrInvalid, "/absent": fs.ErrNotExist, "/file/x": syscall.ENOTDIR} {
		if err := Pack(io.Discard, src+name, Options{}); !errors.Is(err, want) || !strings.Contains(err.Error(), src+name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// TestPackWhileChanged changes a tree in the middle of its first file, as a
// sandbox that has it mounted could.
func TestPackWhileChanged(t *testing.T) {
	outside := tempDir(t)
	write(t, outside, "dir/b", "secret")
	must(t, os.WriteFile(outside+"/dir/b", []byte("secret"), 0o600))
	for name, c := range map[string]struct {
		change  func(src string) error
		failure string
	}{
		"deleted": {change: func(src string) error { return os.Remove(src + "/dir/b") }},
		"grown":   {change: func(src string) error { return os.Truncate(src+"/dir/a", 9*bufferSize) }},
		"shrunk":  {change: func(src string) error { return os.Truncate(src+"/dir/a", 1) }, failure: "/dir/a: it shrank"},
		"file to link": {change: func(src string) error {
			return errors.Join(os.Remove(src+"/dir/b"), os.Symlink(outside+"/dir/b", src+"/dir/b"))
		}},
		"directory to link": {change: func(src string) error {
			return errors.Join(os.Rename(src+"/dir", src+"/old"), os.Symlink(outside+"/dir", src+"/dir"))
		}},
	} {
		src := tempDir(t)
		write(t, src, "dir/a", "dir/b")
		must(t, os.Truncate(src+"/dir/a", 3*bufferSize))
		var archive bytes.Buffer
		err := Pack(&archive, src, Options{Progress: func(int64) {
			if c.change != nil {
				must(t, c.change(src))
				c.change = nil
			}
		}})
		if (err == nil) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) || bytes.Contains(archive.Bytes(), []byte("secret")) {
			t.Errorf("%s: %v, or a file outside was read", name, err)
		}
	}
}
