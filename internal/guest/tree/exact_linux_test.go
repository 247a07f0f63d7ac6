package tree

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// ways are the means of copying a directory's content into another.
var ways = map[string]func(src, dst string, o Options) error{
	"archive": func(src, dst string, o Options) error {
		var archive bytes.Buffer
		if err := Pack(&archive, src, Options{Exact: o.Exact}); err != nil {
			return err
		}
		return Unpack(&archive, dst, ".", o)
	},
	"copy":     Copy,
	"parallel": func(src, dst string, o Options) error { o.Workers = 3; return Copy(src, dst, o) },
}

func eachWay(t *testing.T, test func(t *testing.T, run func(src, dst string, o Options) error)) {
	for name, run := range ways {
		t.Run(name, func(t *testing.T) { test(t, run) })
	}
}

// acl lets the owner write, the user 7 do what named says, and the group read.
func acl(named, other uint16) []byte {
	value := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][2]uint16{{0x01, 6}, {0x02, named}, {0x04, 4}, {0x10, 6}, {0x20, other}} {
		value, _ = binary.Append(value, binary.LittleEndian, [4]uint16{e[0], e[1], 7, 0})
	}
	return value
}

// examine is survey with all that an exact copy adds. It reads no content.
func examine(t *testing.T, top string) map[string]string {
	found := map[string]string{}
	must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.Mode()&fs.ModeSocket != 0 {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		about := fmt.Sprint(info.Mode(), info.ModTime().UTC(), stat.Uid, stat.Gid, stat.Nlink)
		if info.Mode().IsRegular() {
			about += fmt.Sprint(" size ", info.Size(), " over a megabyte of blocks ", stat.Blocks > 2048)
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			f, err := os.OpenFile(path, oPath, 0)
			must(t, err)
			defer f.Close()
			xattrs, err := readXattrs(f, func(part string, err error) { t.Error(part, path, err) })
			must(t, err)
			about += fmt.Sprintf(" %q", xattrs)
		}
		found[path[len(top):]] = about
		return nil
	}))
	return found
}

func writeAt(t *testing.T, path string, size int64, offsets ...int64) {
	f, err := os.Create(path)
	must(t, err)
	defer f.Close()
	must(t, f.Truncate(size))
	for _, offset := range offsets {
		_, err := f.WriteAt([]byte("data"), offset)
		must(t, err)
	}
}

func oddTree(t *testing.T) string {
	src := tempDir(t)
	write(t, src, "dir/program", "dir/shared", "plain", "other/x")
	writeAt(t, src+"/hole", 1<<40)
	writeAt(t, src+"/dir/é sparse", 1<<40, 0, 1<<30, 1<<40-4)
	must(t, errors.Join(
		syscall.Mkfifo(src+"/fifo", 0o640), syscall.Mknod(src+"/socket", syscall.S_IFSOCK|0o600, 0), os.Symlink("absent", src+"/link"),
		os.Link(src+"/dir/shared", src+"/other/shared"), os.Link(src+"/fifo", src+"/other/fifo"), os.Link(src+"/link", src+"/other/link"),
		syscall.Setxattr(src, "user.top", []byte("1"), 0), syscall.Setxattr(src+"/hole", "user.a=b%3D", []byte("\x00\n\xff"), 0),
		syscall.Setxattr(src+"/dir/shared", "user.empty", nil, 0), syscall.Setxattr(src+"/dir/shared", accessACL, acl(6, 0), 0),
		syscall.Setxattr(src+"/fifo", accessACL, acl(6, 0), 0), syscall.Setxattr(src+"/dir", defaultACL, acl(6, 0), 0),
	))
	if os.Getuid() == 0 {
		bindService := "\x01\x00\x00\x02\x00\x04\x00\x00" + strings.Repeat("\x00", 12)
		must(t, errors.Join(os.Chown(src, 5, 6), os.Lchown(src+"/link", 7, 8), os.Chown(src+"/dir/program", 3_000_000, 5)))
		must(t, syscall.Setxattr(src+"/dir/program", capabilities, []byte(bindService), 0))
	}
	must(t, errors.Join(os.Chmod(src+"/dir/program", 0o555|setID), os.Chmod(src, 0o750|fs.ModeSticky|fs.ModeSetgid)))
	for name, when := range map[string]time.Time{
		"/link": time.Unix(1e9, 1), "/plain": time.Unix(9_999_999_999, 5), "/dir": time.Unix(-1e6, 7), "": time.Unix(5, 5),
	} {
		must(t, utimensat(0, cString(src+name), when, atSymlinkNoFollow))
	}
	return src
}

func TestExactKeepsEverything(t *testing.T) {
	src := oddTree(t)
	eachWay(t, func(t *testing.T, run func(src, dst string, o Options) error) {
		dst := tempDir(t)
		// Neither of these may stay, or pass to what is made.
		must(t, errors.Join(syscall.Setxattr(dst, defaultACL, acl(6, 4), 0), syscall.Setxattr(dst, "user.old", nil, 0)))
		must(t, run(src, dst, Options{Exact: true, Lost: func(sentence string) { t.Error(sentence) }}))
		same(t, examine(t, dst), examine(t, src))
		f, err := os.Open(dst + "/dir/é sparse")
		must(t, err)
		defer f.Close()
		for _, offset := range []int64{0, 1 << 30, 1<<40 - 4} {
			got := make([]byte, 4)
			if _, err := f.ReadAt(got, offset); string(got) != "data" {
				t.Errorf("at %d is %q, %v", offset, got, err)
			}
		}
	})
}

func TestRandomTreesAreCopied(t *testing.T) {
	eachWay(t, func(t *testing.T, run func(src, dst string, o Options) error) {
		for seed := range uint64(10) {
			src, dst := tempDir(t), tempDir(t)
			grow(t, rand.New(rand.NewPCG(seed, 2)), src, 3, true)
			must(t, run(src, dst, Options{Exact: true}))
			same(t, survey(t, dst), survey(t, src))
		}
	})
}

func TestOtherProgramsReadSparseFiles(t *testing.T) {
	src, dst := tempDir(t), tempDir(t)
	writeAt(t, src+"/é", 3<<20, 5000, 2<<20)
	writeAt(t, src+"/z", 3<<20, 3<<20-4)
	r := tar.NewReader(pack(t, src, Options{}))
	for _, name := range []string{".", "z", "é"} {
		h, err := r.Next()
		must(t, err)
		got, err := io.ReadAll(r)
		if want, _ := os.ReadFile(src + "/" + name); err != nil || h.Name != name || !bytes.Equal(got, want) {
			t.Errorf("archive/tar read %s as %d bytes of %s, %v", name, len(got), h.Name, err)
		}
	}
	if size := pack(t, src, Options{Dense: true}).Len(); size < 6<<20 {
		t.Errorf("a dense archive has %d bytes", size)
	}
	if version, _ := exec.Command("tar", "--version").Output(); !bytes.Contains(version, []byte("GNU")) {
		t.Skip("GNU tar is not installed")
	}
	gnu := exec.Command("tar", "-xp", "-C", dst)
	gnu.Stdin = pack(t, src, Options{Exact: true})
	if out, err := gnu.CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("%v: %s", err, out)
	}
	same(t, survey(t, dst), survey(t, src))
	same(t, examine(t, dst), examine(t, src))

	theirs, err := exec.Command("tar", "-cS", "--format=pax", "-C", src, "--transform=s,.*,.,", "é").Output()
	must(t, errors.Join(err, Unpack(bytes.NewReader(theirs), dst+"/theirs", "", Options{})))
	same(t, survey(t, dst+"/theirs"), survey(t, src+"/é"))
}

func TestWhatCannotBeKeptIsReportedAndWidensNothing(t *testing.T) {
	entries := []tar.Header{folder(".")}
	for i := range 2 * maxLost {
		// The kernel refuses an ACL of an unknown version, as a disk without ACLs would.
		refused := "\x09" + string(acl(6, 0)[1:])
		entries = append(entries, tar.Header{Typeflag: tar.TypeReg, Name: fmt.Sprint(i), Mode: 0o660, Uid: os.Getuid(), Gid: os.Getgid(),
			PAXRecords: map[string]string{xattrPrefix + accessACL: refused}})
	}
	dst := tempDir(t)
	var lost []string
	must(t, Unpack(bytes.NewReader(archive(entries...)), dst, ".", Options{Exact: true, Lost: func(s string) { lost = append(lost, s) }}))
	if len(lost) != maxLost+1 || !strings.HasPrefix(lost[0], `the ACL of "`+dst+`/0"`) {
		t.Errorf("the report is %q", lost)
	}
	if got := survey(t, dst)["0"]; !strings.HasPrefix(got, "-rw-r-----") {
		t.Errorf("the file is %s", got)
	}
	if got := withoutACL(0o664, string(acl(0, 4))); got != 0o600 {
		t.Errorf("a file that one user may not read becomes %v", got)
	}
}

func FuzzWithoutACL(f *testing.F) {
	f.Add(uint32(0o664), acl(6, 4))
	f.Fuzz(func(t *testing.T, mode uint32, value []byte) {
		if got := withoutACL(fs.FileMode(mode), string(value)); got&^fs.FileMode(mode) != 0 {
			t.Errorf("%o becomes %o", mode, got)
		}
	})
}

func TestKeepAddsOnlyWhatIsMissing(t *testing.T) {
	src := tempDir(t)
	write(t, src, "both/new", "both/old", "file/under", "folder", "new/x")
	must(t, os.Link(src+"/both/old", src+"/second"))
	eachWay(t, func(t *testing.T, run func(src, dst string, o Options) error) {
		dst := tempDir(t)
		write(t, dst, "both/old", "file", "folder/mine")
		must(t, errors.Join(os.WriteFile(dst+"/both/old", []byte("mine"), 0), os.Chmod(dst+"/both", 0o500)))
		before := survey(t, dst)
		must(t, run(src, dst, Options{Exact: true, Keep: true}))
		wantNames(t, dst, ". both both/new both/old file folder folder/mine new new/x second")
		after := survey(t, dst)
		for _, name := range []string{"both/new", "new", "new/x", "second"} {
			delete(after, name)
		}
		same(t, after, before)
	})
}

func TestContextStopsTheWork(t *testing.T) {
	src := tempDir(t)
	write(t, src, "a", "b")
	eachWay(t, func(t *testing.T, run func(src, dst string, o Options) error) {
		dst := tempDir(t)
		ctx, cancel := context.WithCancel(t.Context())
		if err := run(src, dst, Options{Exact: true, Context: ctx, Progress: func(int64) { cancel() }}); err != context.Canceled {
			t.Errorf("got %v", err)
		}
		wantNames(t, dst, ".")
	})
}

func TestCopyRefusesLinksAndItself(t *testing.T) {
	top := tempDir(t)
	write(t, top, "a/inner/x", "b/x")
	must(t, os.Symlink("b", top+"/link"))
	for _, c := range [][3]string{{"a", "link", "not a directory"}, {"link", "a", "not a directory"}, {"a", "a/inner", "into itself"}} {
		if err := Copy(top+"/"+c[0], top+"/"+c[1], Options{}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s to %s: %v", c[0], c[1], err)
		}
	}
}

// descend returns a cursor at the end of a chain of directories, which it makes if asked.
func descend(t *testing.T, top, name string, depth int, create bool) *cursor {
	place, err := openPath(top)
	must(t, err)
	c := newCursor(top, "", place)
	t.Cleanup(c.close)
	for range depth {
		if create {
			must(t, c.here().mkdir(name))
		}
		must(t, c.down(name))
	}
	return c
}

func TestDeepTreesNeedFewDescriptors(t *testing.T) {
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: limit.Max}))
	defer syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
	const name, depth = "ten bytes.", 900
	src := tempDir(t)
	write(t, src, "z")
	c := descend(t, src, name, depth, true)
	must(t, c.here().link(c.levels[0].dir, "z", "first"))
	eachWay(t, func(t *testing.T, run func(src, dst string, o Options) error) {
		dst := tempDir(t)
		must(t, run(src, dst, Options{Exact: true}))
		c := descend(t, dst, name, depth, false)
		first, err := c.here().lstat("first")
		must(t, err)
		if second, err := os.Stat(dst + "/z"); err != nil || !os.SameFile(first, second) {
			t.Errorf("the hard link is lost: %v", err)
		}
		must(t, errors.Join(c.here().file.Chmod(0), os.Chmod(dst+"/"+name, 0), os.Chmod(dst, 0)))
		must(t, errors.Join(Empty(dst, nil), os.Chmod(dst, 0o700)))
		wantNames(t, dst, ".")
	})
}

func TestCursorDoesNotClimbOutOfAMovedDirectory(t *testing.T) {
	top, outside := tempDir(t), tempDir(t)
	c := descend(t, top, "d", maxOpen+3, true)
	must(t, os.Rename(top+"/d/d", outside+"/d"))
	if err := c.moveTo("", c.up, c.down); !errors.Is(err, errMoved) {
		t.Errorf("got %v", err)
	}
}

func TestVersion1ArchivesUnpack(t *testing.T) {
	files, _ := filepath.Glob("../../test/lifecycle/testdata/v1/*/*.tar")
	if len(files) == 0 {
		t.Fatal("there are no archives")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		dst := tempDir(t)
		must(t, errors.Join(err, Unpack(bytes.NewReader(data), dst, ".", Options{Exact: true})))
		r := tar.NewReader(bytes.NewReader(data))
		for h, err := r.Next(); err == nil; h, err = r.Next() {
			want, _ := io.ReadAll(r)
			got, _ := os.ReadFile(dst + "/" + h.Name)
			if _, err := os.Lstat(dst + "/" + h.Name); err != nil || h.Typeflag == tar.TypeReg && !bytes.Equal(got, want) {
				t.Errorf("%s of %s is %q, %v", h.Name, file, got, err)
			}
		}
	}
}
