package e2e

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestAFullDiskLeavesAHardLinkedFileAsItWas(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		if e.Runtime != "" {
			t.Skip("gVisor need not enforce the size of a tmpfs")
		}
		w := open(t, e, func(c *hutch.Config) { c.ExtraArgs = []string{"--tmpfs", "/small:size=1m"} })
		testbox.Output(t, w, "cd /small; echo old >file; ln file other")
		// There is room for the content once, but not twice.
		if err := w.WriteFile(t.Context(), "file", strings.NewReader(strings.Repeat("x", 700<<10))); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("the error is %v", err)
		}
		testbox.Want(t, w, "head -c 20 other", "old")
	})
}

func TestDirectoriesAndTheFSHaveTheUsersRights(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		w, ctx := open(t, e, func(c *hutch.Config) { c.Image = testenv.NonRoot }), t.Context()
		testbox.Output(t, w, "cd /tmp")
		must(t, w.MkdirAll(ctx, "top/a/b"))
		must(t, w.MkdirAll(ctx, "top/a/b"))
		testbox.Want(t, w, "echo x >top/a/file; find top/a/b -printf %u", "app")

		top, err := fs.Sub(w.FS(), "tmp/top")
		must(t, err)
		must(t, fstest.TestFS(top, "a/file", "a/b"))

		_, missing := w.FS().Open("missing")
		_, secret := fs.ReadFile(w.FS(), "etc/shadow")
		_, rooted := fs.Stat(w.FS(), "/etc")
		for i, c := range [][2]error{
			{missing, fs.ErrNotExist}, {secret, fs.ErrPermission}, {rooted, fs.ErrInvalid},
			{w.MkdirAll(ctx, "/etc/new"), fs.ErrPermission},
			{w.MkdirAll(ctx, "top/a/file"), syscall.ENOTDIR},
			{w.Rename(ctx, "missing", "other"), fs.ErrNotExist},
			{w.Rename(ctx, "top/a/file", "/etc/file"), fs.ErrPermission},
		} {
			if _, ok := errors.AsType[*fs.PathError](c[0]); !ok || !errors.Is(c[0], c[1]) {
				t.Errorf("case %d: got %#v, want %v", i, c[0], c[1])
			}
		}
	})
}
