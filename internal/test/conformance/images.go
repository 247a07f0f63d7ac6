package conformance

import (
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func testBusybox(t *testing.T, target Target) {
	cfg := target.Config(t)
	cfg.Image = testenv.Busybox
	s := testbox.Open(t, cfg).Session("")
	play(t, s, []step{
		{run: "cd /etc; export A=\"it's\n\\$two\" GONE=1; umask 077; echo e >&2", err: "e\n"},
		{run: `printf '%s|' "$PWD" "$A" $(umask); unset GONE; cd /tmp; exit 3`, out: "/etc|it's\n$two|0077|", exit: 3},
		{run: "echo 'unclosed", exit: 2},
		{run: `trap 'echo bye' EXIT; echo "$PWD ${GONE-no}"; export B=1; cat`, stdin: "in\n", out: "/tmp no\nin\nbye\n"},
		{run: "(setsid sleep 4601 &); sleep 4601", exit: 124, timeout: time.Second},
		{run: "echo $B; ps | grep -c 'sleep 460[1]'", out: "1\n0\n", exit: 1},
	})
	equal(t, "argv", exec(t, s, hutch.Command{Argv: []string{"echo", "$B"}}).Stdout, "$B\n")
	equal(t, "a missing program", exec(t, s, hutch.Command{Argv: []string{"absent"}}).ExitCode, 127)
}

func testImageFiles(t *testing.T, target Target) {
	for _, name := range []string{"", "persistent"} {
		cfg := target.Config(t)
		cfg.Name = name
		testbox.Want(t, testbox.Open(t, cfg), `find /root/.bashrc /run/lock -maxdepth 0 -printf '%y %U %m\n'; flock /var/lock/x echo locked`, "f 0 644\nd 0 1777\nlocked")
	}
}

func testNonRoot(t *testing.T, target Target) {
	cfg := target.Config(t)
	cfg.Image = testenv.NonRoot
	box := testbox.Open(t, cfg)
	s, ctx := box.Session(""), t.Context()
	testbox.Want(t, s, "touch ~/mine /workspace/mine && echo $(id -un) $HOME $(grep CapEff /proc/self/status); kill -9 -1; KEPT=1", "app /home/app CapEff: 0000000000000000")
	testbox.Want(t, s, "echo $KEPT; /.hutch/guest version 2>/dev/null; [ ! -r /.hutch/run/socket ] && [ ! -w /.hutch/var ]", "1")
	equal(t, "as root", exec(t, s, hutch.Command{User: "root", Script: "echo secret >/opt/private; chmod 600 /opt/private; echo $HOME"}).Stdout, "/root\n")

	_, err := box.ReadFile(ctx, "/opt/private")
	failsWith(t, err, fs.ErrPermission, "/opt/private")
	failsWith(t, box.WriteFile(ctx, "/etc/new", strings.NewReader("")), fs.ErrPermission, "/etc/new")
	failsWith(t, box.Remove(ctx, "/opt/private"), fs.ErrPermission, "/opt/private")
	failsWith(t, box.CopyOut(ctx, "/opt/private", t.TempDir()), fs.ErrPermission, "/opt/private")
	write(t, box, "dir/file", "1")
	testbox.Want(t, s, "find dir -printf '%u\\n'; chmod 444 dir/file", "app\napp")
	failsWith(t, box.WriteFile(ctx, "dir/file", strings.NewReader("2")), fs.ErrPermission, "dir/file")

	play(t, s, []step{
		{run: "mkdir shut; cd shut; chmod 0 ."},
		{run: "touch x", exit: 1},
		{run: "cd ~; pwd", out: "/home/app\n"},
	})
}
