//go:build linux

package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %.40q, %v; want %.40q", path, got, err, want)
	}
}

// eachWay runs a test with both ways of writing, in a directory that holds "file".
func eachWay(t *testing.T, test func(*testing.T, WriteOptions)) {
	for name, inPlace := range map[string]bool{"by rename": false, "in place": true} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			must(t, os.WriteFile("file", []byte("old content"), 0o600))
			test(t, WriteOptions{InPlace: inPlace, Created: func(string) {}, TempDir: t.TempDir()})
		})
	}
}

func TestAWriteKeepsLinksAndTheMode(t *testing.T) {
	eachWay(t, func(t *testing.T, o WriteOptions) {
		must(t, os.Symlink("file", "soft"))
		must(t, Write("./soft", strings.NewReader("first"), o))
		wantContent(t, "file", "first")
		must(t, os.Link("file", "hard"))
		for _, content := range []string{strings.Repeat("long", 1<<16), "short", ""} {
			must(t, Write("./soft", strings.NewReader(content), o))
			wantContent(t, "hard", content)
		}
		if file, err := Stat("file"); err != nil || file.Mode != 0o600 {
			t.Errorf("the file is %+v, %v", file, err)
		}
	})
}

func TestAWriteThatIsCutShortChangesNothing(t *testing.T) {
	eachWay(t, func(t *testing.T, o WriteOptions) {
		for _, path := range []string{"./file", "./new"} {
			cut := io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<17)), iotest.ErrReader(wire.ErrReset))
			if err := Write(path, cut, o); !errors.Is(err, wire.ErrReset) {
				t.Errorf("%s: the error is %v", path, err)
			}
		}
		wantContent(t, "file", "old content")
		if left, _ := os.ReadDir("."); len(left) != 1 {
			t.Errorf("the directory holds %v", left)
		}
	})
}

func TestOnlyARegularFileIsReadOrWritten(t *testing.T) {
	eachWay(t, func(t *testing.T, o WriteOptions) {
		must(t, syscall.Mkfifo("fifo", 0o600))
		for path, want := range map[string]error{".": syscall.EISDIR, "./fifo": fs.ErrInvalid, "./file/below": syscall.ENOTDIR} {
			if err := Write(path, strings.NewReader("x"), o); !errors.Is(err, want) {
				t.Errorf("writing %s gave %v", path, err)
			}
			if _, err := Open(path); !errors.Is(err, want) {
				t.Errorf("opening %s gave %v", path, err)
			}
		}
	})
}

func TestAWriteInPlaceReportsWhatItMakes(t *testing.T) {
	t.Chdir(t.TempDir())
	var made []string
	must(t, Write("a/b/c", strings.NewReader("x"), WriteOptions{InPlace: true, Created: func(p string) { made = append(made, p) }}))
	if !slices.Equal(made, []string{"a", "a/b", "a/b/c"}) {
		t.Errorf("it made %q", made)
	}
}

func TestAWalkStopsAtItsDepthAndAtLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll("a/b/c", 0o755))
	must(t, os.Symlink("a", "link"))
	var seen []string
	must(t, Walk(".", 2, func(batch []wire.Entry) error {
		for _, e := range batch {
			seen = append(seen, string(e.Path+">"+e.Target))
		}
		return nil
	}))
	if !slices.Equal(seen, []string{"a>", "a/b>", "link>a"}) {
		t.Errorf("it saw %q", seen)
	}
}

func TestMoveMakesParentsAndRemoveTakesATreeOnlyIfAsked(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("file", []byte("x"), 0o600))
	must(t, Move("file", "a/b/file"))
	wantContent(t, "a/b/file", "x")
	if err := Remove("a", false); !errors.Is(err, syscall.ENOTEMPTY) {
		t.Errorf("the error is %v", err)
	}
	must(t, Remove("a", true))
	must(t, List(".", func(left []wire.File) error { return errors.New("left behind: " + string(left[0].Name)) }))
}
