package project

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A world is a user's directory, and another that plays a sandbox's root.
type world struct {
	*testing.T
	*Project
	root    string
	notices []string
}

// stand is a guest whose programs run on this machine.
type stand struct{ Local }

func (s stand) Run(ctx context.Context, argv []string, stdin string, stdout io.Writer) error {
	cmd := exec.CommandContext(ctx, argv[0], append([]string{strings.Replace(argv[1], "=", "="+s.Dir, 1)}, argv[2:]...)...)
	cmd.Stdin, cmd.Stdout, cmd.Env = strings.NewReader(stdin), stdout, gitEnv()
	return cmd.Run()
}

func gitEnv() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "LC_ALL=C"}
}

const newRepository = "git init -q -b main $FORMAT; git config user.name Ann; git config user.email ann@example.com\n"

// someFiles has a commit, an edit that is not committed, a new file and an ignored one.
const someFiles = newRepository + `seq 20 > list; mkdir dir; echo a > dir/a; echo '*.log' > .gitignore
	git add -A; git commit -qm first; echo mine >> dir/a; echo new > untracked; echo secret > x.log`

// newWorld runs a script in the user's directory. The sandbox has no project yet.
func newWorld(t *testing.T, script string) *world {
	t.Parallel()
	base := realPath("/", t.TempDir())
	w := &world{T: t, root: base + "/sandbox"}
	w.Project = &Project{
		Dir: base + "/repo", Store: base + "/state/store", NoteFile: base + "/state/note", Instance: "1",
		Guest: stand{Local{Dir: w.root, At: "/", Cache: base + "/cache"}}, Notify: func(text string) { w.notices = append(w.notices, text) },
	}
	w.check(os.MkdirAll(w.root+Workspace, 0o777))
	w.check(os.Mkdir(w.Dir, 0o777))
	w.host(script)
	return w
}

func opened(t *testing.T, script string) *world {
	w := newWorld(t, script)
	w.check(w.Open(t.Context()))
	return w
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) run(dir, script string) string {
	w.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, gitEnv()
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func (w *world) host(script string) string {
	w.Helper()
	return w.run(w.Dir, script)
}

func (w *world) sandbox(script string) string {
	w.Helper()
	return w.run(w.root+w.Path, script)
}

func (w *world) equal(got, want string) {
	w.Helper()
	if got != want {
		w.Errorf("\n got %q\nwant %q", got, want)
	}
}

// refused checks that an error has a phrase.
func (w *world) refused(err error, phrase string) {
	w.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		w.Errorf("got the error %v, and want one with %q", err, phrase)
	}
}

func summarize(changes []Change) string {
	var words []string
	for _, c := range changes {
		words = append(words, c.Kind[:1]+":"+c.Path)
	}
	return strings.Join(words, " ")
}

func (w *world) changes() string {
	w.Helper()
	c, err := w.Changes(w.Context())
	w.check(err)
	return summarize(c.Files)
}

func (w *world) apply() string {
	w.Helper()
	changes, err := w.Apply(w.Context())
	w.check(err)
	return summarize(changes)
}

func (w *world) wantUnapplied(want bool) {
	w.Helper()
	if got, err := w.Unapplied(w.Context()); err != nil || got != want {
		w.Errorf("unapplied is %v: %v", got, err)
	}
}

// picture describes all that is in a directory, but for its .git.
func (w *world) picture(dir string) string {
	var b strings.Builder
	w.check(filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if e.Name() == ".git" {
			return fs.SkipDir
		}
		info, err := e.Info()
		content, _ := os.Readlink(path)
		if e.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		fmt.Fprintf(&b, "%s %v %s\n", path[len(dir):], info.Mode(), content)
		return err
	}))
	return b.String()
}
