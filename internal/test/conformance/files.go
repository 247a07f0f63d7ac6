package conformance

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

var oddNames = [...]string{"two words", "100%s", "line\nbreak", "café", "-rf", "$(x)'\""}

func failsWith(t *testing.T, err, want error, name string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), name) {
		t.Errorf("got %v, want %q about %s", err, want, name)
	}
}

func write(t *testing.T, box *hutch.Sandbox, name, content string) {
	t.Helper()
	must(t, box.WriteFile(t.Context(), name, strings.NewReader(content)))
}

func read(t *testing.T, box *hutch.Sandbox, name string) string {
	t.Helper()
	content, err := box.ReadFile(t.Context(), name)
	must(t, err)
	return string(content)
}

func testFiles(t *testing.T, box *hutch.Sandbox) {
	ctx := t.Context()
	each(t, box, "50 MiB both ways", func(t *testing.T, s *hutch.Session, dir string) {
		content, sum := noise(bulk)
		must(t, box.WriteFile(ctx, dir+"/big", content))
		r, err := box.OpenFile(ctx, dir+"/big")
		must(t, err)
		defer r.Close()
		hash := sha256.New()
		_, err = io.Copy(hash, r)
		must(t, errors.Join(err, box.Remove(ctx, dir+"/big")))
		equal(t, "sum", fmt.Sprintf("%x", hash.Sum(nil)), sum)
	})
	each(t, box, "odd names", func(t *testing.T, s *hutch.Session, dir string) {
		for _, name := range append(oddNames[:], "\xff") {
			file := dir + "/" + name + "/" + name
			write(t, box, file, name)
			equal(t, "content", read(t, box, file), name)
			equal(t, "cat", exec(t, s, hutch.Command{Argv: []string{"cat", file}}).Stdout, name)
			infos, err := box.ReadDir(ctx, dir+"/"+name)
			if err != nil || len(infos) != 1 || infos[0].Name() != name || infos[0].Size() != int64(len(name)) {
				t.Errorf("listing %q: %v, %v", name, infos, err)
			}
		}
	})
	each(t, box, "errors", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "touch file; mkfifo fifo")
		_, err := box.ReadFile(ctx, dir)
		failsWith(t, err, syscall.EISDIR, dir)
		_, err = box.ReadFile(ctx, dir+"/absent")
		failsWith(t, err, fs.ErrNotExist, "absent")
		equal(t, "os.IsNotExist", os.IsNotExist(err), true)
		_, err = box.Stat(ctx, dir+"/absent")
		failsWith(t, err, fs.ErrNotExist, "absent")
		_, err = box.ReadDir(ctx, dir+"/file")
		failsWith(t, err, syscall.ENOTDIR, "file")
		for _, special := range []string{dir + "/fifo", "/dev/zero"} {
			_, err = box.ReadFile(ctx, special)
			failsWith(t, err, fs.ErrInvalid, special)
		}
		failsWith(t, box.WriteFile(ctx, dir, strings.NewReader("x")), syscall.EISDIR, dir)
		failsWith(t, box.WriteFile(ctx, dir+"/file/below", strings.NewReader("x")), syscall.ENOTDIR, "below")
		failsWith(t, box.Remove(ctx, dir), fs.ErrExist, dir)
		failsWith(t, box.Remove(ctx, dir+"/absent"), fs.ErrNotExist, "absent")
		failsWith(t, box.Rename(ctx, dir+"/absent", dir+"/x"), fs.ErrNotExist, "absent")
		must(t, box.RemoveAll(ctx, dir+"/absent"))
	})
	each(t, box, "a write keeps what the file was", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "echo old >script; chmod 751 script; chown 12:34 script; ln -s script link; echo long-before >one; ln one two; ln -s made dangling")
		write(t, box, dir+"/link", "new")
		write(t, box, dir+"/one", "both")
		write(t, box, dir+"/dangling", "")
		testbox.Want(t, s, "find script made -printf '%m %U:%G\\n'; readlink link; cat script two", "751 12:34\n644 0:0\nscript\nnewboth")
	})
	each(t, box, "a write that fails leaves no half", func(t *testing.T, s *hutch.Session, dir string) {
		write(t, box, dir+"/file", "whole")
		broken := errors.New("broken")
		for _, name := range []string{"/file", "/new"} {
			half, _ := noise(3 << 20)
			err := box.WriteFile(ctx, dir+name, io.MultiReader(half, iotest.ErrReader(broken)))
			equal(t, "error", errors.Is(err, broken), true)
		}
		waitFor(t, s, `[ "$(find . -type f)" = ./file ]`)
		equal(t, "content", read(t, box, dir+"/file"), "whole")
	})
	each(t, box, "move, list and remove", func(t *testing.T, s *hutch.Session, dir string) {
		testbox.Output(t, s, "mkdir -p tree/many; cd tree; touch many/{1..1200}; ln -s many link; echo hi >a; chmod 700 a; touch -d @1000000000 a; cd ..")
		const far = "/opt/moved/here" // on another mount
		must(t, box.Rename(ctx, dir+"/tree", far))
		must(t, box.Rename(ctx, far+"/a", far+"/b"))
		infos, err := box.ReadDir(ctx, far)
		must(t, err)
		listing := ""
		for _, info := range infos {
			listing += fmt.Sprint(info.Name(), " ", info.Mode().String()[:1], " ")
		}
		equal(t, "listing", listing, "b - link L many d ")
		equal(t, "file", fmt.Sprint(infos[0].Mode(), infos[0].ModTime().Unix()), "-rwx------ 1000000000")
		many, err := box.ReadDir(ctx, far+"/link")
		must(t, errors.Join(err, box.RemoveAll(ctx, far)))
		equal(t, "count", len(many), 1200)
		testbox.Want(t, s, "find . /opt/moved", ".\n/opt/moved")
	})
	t.Run("relative names", func(t *testing.T) {
		testbox.Output(t, box, "cd /var/tmp")
		write(t, box, "near", "1")
		write(t, box, "~/at-home", "2")
		testbox.Want(t, box, "cat /var/tmp/near /root/at-home", "12")
		contains(t, "a file with no size", read(t, box, "/proc/meminfo"), "MemTotal")
	})
}

func testCopy(t *testing.T, box *hutch.Sandbox) {
	ctx := t.Context()
	each(t, box, "a tree goes in and comes out the same", func(t *testing.T, s *hutch.Session, dir string) {
		src, back := filepath.Join(t.TempDir(), "src"), t.TempDir()
		must(t, os.MkdirAll(src+"/empty", 0o750))
		for _, name := range oddNames {
			must(t, os.WriteFile(filepath.Join(src, name), []byte(name), 0o644))
		}
		then := time.Unix(1_500_000_000, 0)
		must(t, errors.Join(os.WriteFile(src+"/run", []byte("x"), 0o755), os.Chtimes(src+"/run", then, then), os.Symlink("/etc/passwd", src+"/link")))
		must(t, box.CopyIn(ctx, src, dir))
		testbox.Want(t, s, "find src/run -printf '%m %Ts %U\\n'; readlink src/link", "755 1500000000 0\n/etc/passwd")
		must(t, box.CopyOut(ctx, dir+"/src", back))
		equal(t, "tree", describeTree(t, back+"/src"), describeTree(t, src))

		must(t, errors.Join(
			box.CopyIn(ctx, src+"/run", dir+"/new/name"), box.CopyIn(ctx, src+"/run", dir+"/made/"),
			box.CopyIn(ctx, src, dir+"/renamed"), box.CopyIn(ctx, src+"/.", dir+"/new"),
		))
		testbox.Want(t, s, "cat new/name made/run renamed/run new/run", "xxxx")
		failsWith(t, box.CopyOut(ctx, dir+"/absent", back), fs.ErrNotExist, "absent")
		failsWith(t, box.CopyIn(ctx, src+"/absent", dir), fs.ErrNotExist, "absent")
	})
	each(t, box, "a link from one copy does not lead the next outside", func(t *testing.T, s *hutch.Session, dir string) {
		dst, outside := t.TempDir(), t.TempDir()
		testbox.Output(t, s, "mkdir out; ln -s "+outside+" out/door; cp /bin/true out/suid; chmod 6755 out/suid; mkfifo out/fifo")
		must(t, box.CopyOut(ctx, dir+"/out", dst))
		if info, err := os.Stat(dst + "/out/suid"); err != nil || info.Mode() != 0o755 {
			t.Errorf("a setuid file came out as %v, %v", info, err)
		}
		testbox.Output(t, s, "rm out/door; mkdir out/door; echo x >out/door/planted")
		equal(t, "refused", box.CopyOut(ctx, dir+"/out", dst) != nil, true)
		equal(t, "refused", box.CopyOut(ctx, dir+"/out/door", dst+"/out") != nil, true)
		equal(t, "outside", describeTree(t, outside), "")
	})
}

func describeTree(t *testing.T, root string) (text string) {
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		target, _ := os.Readlink(path)
		if text += fmt.Sprintf("%q %v %q", path[len(root):], info.Mode(), target); info.Mode().IsRegular() {
			content, _ := os.ReadFile(path)
			text += fmt.Sprintf(" %q %d", content, info.ModTime().Unix())
		}
		text += "\n"
		return nil
	}))
	return text
}
