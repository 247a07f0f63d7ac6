package upgrade

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// The release leaves something in each part of a sandbox. Each read script prints
// the constant that follows it.
const (
	writeState = `echo layer >/opt/file; echo home >/root/file; mkdir -p /workspace/dir /data; echo data >/data/file
		echo work >/workspace/dir/file; chmod 751 /workspace/dir/file; ln -s dir/file /workspace/link
		cd /etc; export EXPORTED=exported; plain=plain; greet() { echo function; }; umask 027`
	readFiles   = `echo $(cat /root/file /workspace/link; stat -c %a /workspace/dir/file; readlink /workspace/link)`
	files       = "home work 751 dir/file"
	readSession = `echo $(cat /opt/file) $PWD $EXPORTED $plain $(greet) $(umask) $SETTING`
	session     = "layer /etc exported plain function 0027 setting"
	readData    = "cat /data/file" // in the layer, unless the image has a volume there
	data        = "data"
)

// fill has the release make a sandbox with all that state, and returns its container.
func (m *machine) fill(t *testing.T, name, image string, flags ...string) (container string) {
	t.Helper()
	args := []string{"exec", "-n", name, "--image", image, "--pids", "300", "-e", "SETTING=setting", writeState}
	m.released.run(t, append(args, flags...)...)
	m.released.run(t, "exec", "-n", name, "--session", "second", "export WHICH=second")
	return m.released.container(t, name)
}

// wantLasting checks what outlasts a stop even if the sandbox is not persistent.
func wantLasting(t *testing.T, box *hutch.Sandbox) {
	t.Helper()
	testbox.Want(t, box, readSession, session)
	testbox.Want(t, box.Session("second"), "echo $WHICH $EXPORTED", "second")
	info, err := box.Inspect(t.Context())
	must(t, err)
	equal(t, "the limit on processes", info.PIDs, 300)
}

func wantState(t *testing.T, box *hutch.Sandbox) {
	t.Helper()
	wantLasting(t, box)
	testbox.Want(t, box, readFiles, files)
}

func TestARunningSandboxIsTakenOver(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name            string
		persist, volume bool
	}{
		{name: "persistent", persist: true},
		{name: "in memory"},
		{name: "with a volume", persist: true, volume: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			m, ctx, image := newMachine(t), t.Context(), testenv.Debian
			if c.volume {
				image = m.engine.Derive(t, image, "VOLUME /data")
				testbox.CleanUp(t, m.cfg) // The sandboxes must go before their image does.
			}
			container := m.fill(t, c.name, image, "--persist="+strconv.FormatBool(c.persist))
			job := m.released.run(t, "exec", "-n", c.name, "--detach", `while read -r line; do echo "got $line"; done`)
			m.released.run(t, "send", "-n", c.name, job, "old")
			started := m.started(t, container)
			equal(t, "the release's guest", m.guestIn(t, container), m.released.guest)

			equal(t, "the command line's result", m.current.run(t, "exec", "-n", c.name, readSession), session)
			box := testbox.Open(t, m.named(c.name))
			wantState(t, box)
			testbox.Want(t, box, readData, data)
			useFiles(t, box)

			saved, err := box.Snapshot(ctx, "")
			must(t, err)
			if notices := strings.Join(box.Notices(), "\n"); !strings.Contains(notices, "its processes ran on") {
				t.Errorf("a snapshot that the old guest cannot freeze has the notices %q", notices)
			}
			fork, err := box.Fork(ctx, "fork")
			must(t, err)
			defer fork.Close()
			wantState(t, fork)
			testbox.Want(t, fork, readData, data)

			useJob(t, box, job)
			equal(t, "the container", m.current.container(t, c.name), container)
			equal(t, "when the guest started", m.started(t, container), started)

			must(t, box.Close())
			must(t, hutch.Stop(ctx, m.named(c.name)))
			box = testbox.Open(t, m.named(c.name))
			wantLasting(t, box)
			testbox.Want(t, box, readData, data)
			if c.persist {
				testbox.Want(t, box, readFiles, files)
			}
			equal(t, "the container after a stop", m.current.container(t, c.name), container)
			equal(t, "the guest after a stop", m.guestIn(t, container), m.current.guest)

			testbox.Output(t, box, "rm -rf /opt/file /root/file /workspace/* /data/file; cd /")
			must(t, box.Restore(ctx, saved.ID))
			wantState(t, box)
			testbox.Want(t, box, readData, data)
		})
	}
}

// useFiles makes each kind of call on files.
func useFiles(t *testing.T, box *hutch.Sandbox) {
	t.Helper()
	ctx, host := t.Context(), t.TempDir()
	must(t, box.WriteFile(ctx, "/workspace/new/first", strings.NewReader("written")))
	must(t, box.Rename(ctx, "/workspace/new/first", "/workspace/new/second"))
	must(t, box.CopyOut(ctx, "/workspace/new", host))
	copied, err := os.ReadFile(filepath.Join(host, "new", "second"))
	must(t, err)
	equal(t, "the file that was copied out", string(copied), "written")
	must(t, box.RemoveAll(ctx, "/workspace/new"))

	// The old guest takes no sparse file, and must still be given one.
	must(t, os.WriteFile(filepath.Join(host, "hole"), nil, 0o644))
	must(t, os.Truncate(filepath.Join(host, "hole"), 1<<20))
	must(t, box.CopyIn(ctx, filepath.Join(host, "hole"), "/tmp/"))
	info, err := fs.Stat(box.FS(), "tmp/hole")
	must(t, err)
	equal(t, "the size of the hole", info.Size(), 1<<20)
	if err := box.MkdirAll(ctx, "/tmp/a/b"); err == nil {
		testbox.Output(t, box, "[ -d /tmp/a/b ]")
	} else if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("MkdirAll: %v", err)
	}

	must(t, box.CopyIn(ctx, filepath.Join(host, "new"), "/workspace/back"))
	entries, err := box.ReadDir(ctx, "/workspace/back")
	if err != nil || len(entries) != 1 || entries[0].Name() != "second" {
		t.Errorf("the directory that was copied in has %v: %v", entries, err)
	}
	content, err := box.ReadFile(ctx, "/workspace/back/second")
	must(t, err)
	equal(t, "the file that was copied in", string(content), "written")
	testbox.Want(t, box, "ls /workspace", "back\ndir\nlink")
}

// useJob feeds, reads and kills the job that the release started, and starts another.
func useJob(t *testing.T, box *hutch.Sandbox, id string) {
	t.Helper()
	ctx, job := t.Context(), box.Job(id)
	jobs, err := box.Jobs(ctx)
	if err != nil || len(jobs) != 1 || jobs[0].ID != id || !jobs[0].Running {
		t.Fatalf("the jobs are %+v, and not only %s, running: %v", jobs, id, err)
	}
	must(t, job.Write(ctx, strings.NewReader("new\n")))
	var log strings.Builder
	testenv.Eventually(t, "the job's answer", func() bool {
		_, _, err := job.Log(ctx, &log, hutch.LogOptions{Offset: int64(log.Len())})
		must(t, err)
		return strings.HasSuffix(log.String(), "new\n")
	})
	equal(t, "the job's log", log.String(), "got old\ngot new\n")
	info, err := job.Kill(ctx)
	must(t, err)
	equal(t, "the killed job's exit code", info.ExitCode, 143)

	job, err = box.Start(ctx, hutch.Command{Script: "exit 7"})
	must(t, err)
	info, err = job.Wait(ctx)
	must(t, err)
	equal(t, "a new job's exit code", info.ExitCode, 7)
}

func TestAStoppedSandboxStartsWithTheNewGuest(t *testing.T) {
	m := newMachine(t)
	container := m.fill(t, "stopped", testenv.Debian)
	m.released.run(t, "stop", "stopped")

	wantState(t, testbox.Open(t, m.named("stopped")))
	equal(t, "the container", m.current.container(t, "stopped"), container)
	equal(t, "the guest", m.guestIn(t, container), m.current.guest)
}

func TestARemovedSandboxsFilesAreFound(t *testing.T) {
	m := newMachine(t)
	m.fill(t, "removed", testenv.Debian)
	m.released.run(t, "rm", "removed")

	equal(t, "the files", m.current.run(t, "exec", "-n", "removed", "--image", testenv.Debian, readFiles), files)
}

func TestAnOldSnapshotRestores(t *testing.T) {
	t.Parallel()
	for _, persist := range []string{"--persist=true", "--persist=false"} {
		t.Run(persist, func(t *testing.T) {
			m := newMachine(t)
			m.fill(t, "saved", testenv.Debian, persist)
			id := m.released.run(t, "snapshot", "-n", "saved", "label")
			m.released.run(t, "exec", "-n", "saved", "rm -r /opt/file /root/file /workspace/*; touch /workspace/later; cd /")

			contains(t, "the list of snapshots", m.current.run(t, "snapshot", "ls"), id, "label", "saved", testenv.Debian)
			m.current.run(t, "snapshot", "restore", "label")
			m.current.run(t, "snapshot", "restore", "-n", "renamed", id)
			m.current.run(t, "snapshot", "rm", "label")
			for _, name := range []string{"saved", "renamed"} {
				box := testbox.Open(t, m.named(name))
				wantState(t, box)
				testbox.Want(t, box, "ls /workspace; "+readData, "dir\nlink\n"+data)
			}
		})
	}
}
