package worktree

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, name, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(name), 0o777))
	check(t, os.WriteFile(name, []byte(content), 0o666))
}

func serve(t *testing.T, dir string, req wire.Request, in []byte) ([]byte, error) {
	top, err := os.OpenRoot(dir)
	check(t, err)
	defer top.Close()
	var out bytes.Buffer
	err = Serve(t.Context(), top, &req, bytes.NewReader(in), &out, func(work func()) { work() })
	return out.Bytes(), err
}

func list(t *testing.T, dir string, options wire.WorkTree) []File {
	t.Helper()
	out, err := serve(t, dir, wire.Request{Op: wire.OpTreeList, WorkTree: options}, nil)
	check(t, err)
	files, err := Decode(out)
	check(t, err)
	return files
}

func TestIgnoresWhatGitDoes(t *testing.T) {
	dir := t.TempDir()
	git := func(args ...string) string {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Env = dir, []string{"GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.Output()
		check(t, err)
		return string(out)
	}
	git("init", "-q")
	for _, parent := range []string{"", "a/", "b/", "a/a/", "a/b/", "a/b/a/"} {
		for _, name := range []string{"x", "x.c", "y.o", "Z9", "#h", "!n", "s ", "a-b", "[x]"} {
			put(t, filepath.Join(dir, parent+name), "")
		}
	}
	steps := []string{
		"a", "b", "x", "*", "**", "*.c", "x*", "?", "?.o", "[a-c]", "[!x]", "[^a]*", "[[:upper:]][[:digit:]]", `\#h`, "#h", `\!n`,
		`s\ `, "x  ", "a[-]b", `\[x]`, "[]x[]*", "[x", "*-*", "x\r",
	}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 150 {
		var texts []string
		for _, parent := range []string{"", "a"} {
			var text string
			for range 1 + random.IntN(3) {
				text += pick("", "", "!") + pick("", "", "/") + pick("", "", pick(steps...)+"/", "**/", "a/**/") + pick(steps...) + pick("", "", "/") + "\n"
			}
			put(t, filepath.Join(dir, parent, ".gitignore"), text)
			texts = append(texts, text)
		}
		want := strings.FieldsFunc(git("ls-files", "-z", "--others", "--exclude-standard"), func(r rune) bool { return r == 0 })
		slices.SortFunc(want, Compare)
		var got []string
		for _, f := range list(t, dir, wire.WorkTree{NamesOnly: true}) {
			got = append(got, f.Path)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("with %q:\n got %q\nwant %q", texts, got, want)
		}
	}
}

func TestTheCacheMissesNoEditThatKeepsSizeAndTime(t *testing.T) {
	dir, old := t.TempDir(), time.Now().Add(-time.Hour)
	options := wire.WorkTree{Cache: wire.Text(filepath.Join(t.TempDir(), "cache"))}
	hashOf := func(content string) string {
		put(t, dir+"/new", content)
		check(t, os.Chtimes(dir+"/new", old, old))
		check(t, os.Rename(dir+"/new", dir+"/file"))
		return list(t, dir, options)[0].Hash
	}
	if first, second := hashOf("one"), hashOf("two"); first == second {
		t.Error("the edit was missed")
	} else if again := list(t, dir, options)[0].Hash; again != second {
		t.Errorf("the cache gave %x for %x", again, second)
	}
}

func TestTheCacheIsRewrittenOnlyForAHashThatItCanKeep(t *testing.T) {
	dir, cache, old := t.TempDir(), filepath.Join(t.TempDir(), "cache"), time.Now().Add(-time.Hour)
	cacheAfterEdit := func(name string, modified time.Time) os.FileInfo {
		put(t, filepath.Join(dir, name), name)
		check(t, os.Chtimes(filepath.Join(dir, name), modified, modified))
		list(t, dir, wire.WorkTree{Cache: wire.Text(cache)})
		info, err := os.Stat(cache)
		check(t, err)
		return info
	}
	first := cacheAfterEdit("first", old)
	if !os.SameFile(first, cacheAfterEdit("young", time.Now().Add(time.Hour))) {
		t.Error("the cache was rewritten for a file that is too young for it")
	}
	if cacheAfterEdit("second", old).Size() <= first.Size() {
		t.Error("a settled file did not get into the cache")
	}
}

func TestNothingGoesThroughALink(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/.git/config", "secret")
	check(t, os.Symlink(".git", dir+"/link"))
	if out, err := serve(t, dir, wire.Request{Op: wire.OpTreeRead}, Encode([]File{{Path: "link/config"}})); err != nil || len(out) > 0 {
		t.Errorf("read %q: %v", out, err)
	}
	for _, path := range []string{"link/hook", "../hook", "/hook", "link/../hook"} {
		if _, err := serve(t, dir, wire.Request{Op: wire.OpTreeWrite}, Encode([]File{{Path: path, Mode: Regular}})); err == nil {
			t.Errorf("wrote %s", path)
		}
	}
}

func TestIsGit(t *testing.T) {
	for name, want := range map[string]bool{
		".git": true, ".GiT": true, ".git. ": true, "GIT~1": true, ".g\u200cit": true, ".git::$INDEX_ALLOCATION": true, `a\.git`: true,
		"git": false, ".github": false, ".gitignore": false, "x.git": false,
	} {
		if IsGit(name) != want {
			t.Errorf("IsGit(%q) is %v", name, !want)
		}
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(Encode([]File{{Path: "a/b", Mode: Regular, Hash: "01234567890123456789"}, {Path: "c", Mode: Link, Size: 3}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if files, err := Decode(data); err == nil && !bytes.Equal(Encode(files), data) {
			t.Errorf("%q came back as %q", data, Encode(files))
		}
		Receive(bytes.NewReader(data), func(f File, content io.Reader) error {
			n, err := io.Copy(io.Discard, content)
			if err == nil && n != f.Size {
				t.Errorf("%d bytes passed for %d", n, f.Size)
			}
			return err
		})
	})
}

func FuzzPatterns(f *testing.F) {
	f.Add("a/**/[!b-c]*\\ \n![[:alpha:]]/", "a/b/c")
	f.Fuzz(func(t *testing.T, text, path string) {
		steps := strings.Split(path, "/")
		ignored(parsePatterns(text, 0), steps, true)
		if !ignored(parsePatterns(text+"\n*", 0), steps, false) || ignored(parsePatterns(text+"\n!*", 0), steps, false) {
			t.Error("the last pattern did not decide")
		}
	})
}
