package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
	"github.com/hutch-sandbox/hutch/internal/test/memengine"
)

// saved returns a sandbox whose markers say "old", with a snapshot in which they say "new".
func (w *world) saved() *Handle {
	scenario{}.setUp(w)
	return w.open(w.bare("box"))
}

func TestOnlyOneSnapshotGetsAName(t *testing.T) {
	w := newWorld(t)
	other, client := w.open(w.config("other")), w.Client()
	h, err := w.openIn(client, w.config("box"))
	w.ok(err)
	defer h.Close()
	client.Before = func(step string) (err error) {
		if step == "commit" {
			_, err = other.Snapshot(t.Context(), "same")
		}
		return err
	}
	_, err = h.Snapshot(t.Context(), "same")
	w.equal("the loser's error", errors.Is(err, fs.ErrExist), true)
	all, _ := w.named("").Snapshots()
	w.equal("snapshots", len(all), 1)
	w.equal("leftovers", w.leftovers(), []Leftover(nil))
}

func TestAllOfASnapshotIsTakenInOneFreeze(t *testing.T) {
	w := newWorld(t)
	client := w.Client()
	h, err := w.openIn(client, w.config("box"))
	w.ok(err)
	defer h.Close()
	copies := 0
	client.Before = func(step string) error {
		if step == "commit" || step == "guest pack" || step == "guest copy" {
			copies++
			w.equal("frozen at "+step, w.Frozen(), true)
		}
		return nil
	}
	_, err = h.Snapshot(t.Context(), "")
	w.ok(err)
	fork, err := h.Fork(t.Context(), "copy")
	w.ok(err)
	w.ok(fork.Close())
	w.equal("copies, of the layer and three places each time", copies, 8)
}

func TestASnapshotWarnsOfTheUsersOwnDirectory(t *testing.T) {
	w := newWorld(t)
	c := w.config("box")
	c.MountCWD, c.HostDir = new(true), t.TempDir()
	h := w.open(c)
	_, err := h.Snapshot(t.Context(), "")
	w.ok(err)
	w.contains(h.TakeNotices(), "/workspace is a mount of yours")
}

func TestARefusedRestoreLeavesTheContainerRunning(t *testing.T) {
	w := newWorld(t)
	h := w.saved()
	conn := h.Conn()
	archives, _ := filepath.Glob(filepath.Join(w.home, "snapshots", "*", "*", "*.tar"))
	w.equal("archives", len(archives), 3)
	for _, path := range archives {
		whole, err := os.ReadFile(path)
		w.ok(err)
		w.ok(os.WriteFile(path, bytes.Replace(whole, []byte("new"), []byte("bad"), 1), 0o600))
		w.contains(h.Restore(t.Context(), "saved"), "nothing was changed")
		w.equal("the markers", w.state(h), allOld)
		w.equal("the same connection", h.Conn() == conn, true)
		w.equal("leftovers", w.leftovers(), []Leftover(nil))
		w.ok(os.WriteFile(path, whole, 0o600))
	}
}

func TestRecoveryKeepsAFileThatWasSavedMeanwhile(t *testing.T) {
	w := newWorld(t)
	workspace := filepath.Join(w.saved().Conn().Record.Settings.PersistDir, "workspace")
	client := w.Client()
	swapped := false
	client.Before = func(step string) error {
		swapped = swapped || step == "rename"
		if swapped && step == "save the record" {
			return memengine.ErrCrash
		}
		return nil
	}
	var crashing sync.WaitGroup
	crashing.Go(func() { scenarios()["restore"].change(w, client) })
	defer crashing.Wait()
	defer client.End()
	<-client.Crashed()
	w.releaseLocks()
	w.ok(os.WriteFile(filepath.Join(workspace, "mine"), []byte("precious"), 0o600))
	w.contains(w.leftovers(), "cut short")

	h := w.open(w.bare("box"))
	w.equal("the markers", w.state(h), allOld)
	mine, _ := filepath.Glob(workspace + ".new-*/mine")
	if len(mine) != 1 {
		t.Fatalf("the file has gone; there are %q", w.files())
	}
	w.contains(h.TakeNotices(), filepath.Dir(mine[0]))
	w.collect()
	w.contains(w.leftovers(), filepath.Dir(mine[0]))
	w.checkNothingIsLeft()
}

func TestARestoreFollowsALinkedWorkspace(t *testing.T) {
	w := newWorld(t)
	c, elsewhere := w.config("box"), filepath.Join(t.TempDir(), "project")
	c.Settings.PersistDir = t.TempDir()
	w.ok(cmp.Or(os.Mkdir(elsewhere, 0o755), os.Symlink(elsewhere, filepath.Join(c.Settings.PersistDir, "workspace"))))
	h := w.open(c)
	w.mark(h, "new")
	_, err := h.Snapshot(t.Context(), "saved")
	w.ok(err)
	w.mark(h, "old")
	w.ok(h.Restore(t.Context(), "saved"))
	marker, _ := os.ReadFile(filepath.Join(elsewhere, "marker"))
	w.equal("the marker where the link leads", string(marker), "new")
}

func TestAThrowawayRestoresThePersistentFilesOfItsName(t *testing.T) {
	w := newWorld(t)
	c := w.config("box")
	c.Throwaway = true
	h := w.open(c)
	w.mark(h, "new")
	_, err := h.Snapshot(t.Context(), "saved")
	w.ok(err)
	w.mark(h, "old")
	w.ok(h.Restore(t.Context(), "saved"))
	w.equal("restored", w.state(h), allNew)
	w.ok(h.Close())
	w.equal("the next throwaway", w.state(w.open(c)), "- new new -")
}

func TestAnAnonymousVolumeOfAnOlderContainerIsKept(t *testing.T) {
	w := newWorld(t)
	// An older hutch left the image's volume to the engine, and had no word of it in the record.
	m := w.manager(w.Client(), w.bare("box"))
	r := &Record{
		Version: 1, Instance: "older", Image: engine.Image{OS: "linux", Arch: "amd64"},
		Settings: spec.Settings{Image: memengine.Database, Network: "none", Persist: new(true), PersistDir: m.ownDir()},
	}
	id, err := m.Engine.Create(t.Context(), engine.Spec{Name: m.containerName(), Image: memengine.Database, Labels: m.labels(r)})
	w.ok(err)
	w.ok(m.saveRecord(t.Context(), id, r))
	h := w.open(w.bare("box"))
	w.write(h, "/data/marker", "old")
	fork, err := h.Fork(t.Context(), "copy")
	w.ok(err)
	defer fork.Close()
	w.equal("in a fork", w.read(fork, "/data/marker"), "old")

	w.ok(m.Stop(t.Context()))
	c := w.bare("box")
	c.Recreate = true
	w.equal("in a replacement", w.read(w.open(c), "/data/marker"), "old")
}

func TestAnArchiveStopsShortOfFillingTheDisk(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "archive"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	const total = 20 << 20
	w := &sparingWriter{file: f, space: func(f *os.File) (uint64, uint64) {
		info, _ := f.Stat()
		return 3<<20 - uint64(info.Size()), total
	}}
	n, err := io.Copy(w, rand.NewChaCha8([32]byte{}))
	if !errors.Is(err, syscall.ENOSPC) || n != 3<<20-total/20 {
		t.Errorf("wrote %d bytes, with the error %v", n, err)
	}
}

func TestADirectoryOnTheHostKeepsItsModeWhenFilledFromMemory(t *testing.T) {
	w := newWorld(t)
	c := w.config("box")
	c.Settings.Persist = new(false)
	h := w.open(c)
	w.ok(os.Chmod(w.HostPath(h.Conn().Container, "/workspace"), 0o777))
	_, err := h.Snapshot(t.Context(), "saved")
	w.ok(err)
	c.Settings.Persist, c.Recreate = new(true), true
	replaced := w.open(c)
	c.Name, c.Snapshot = "copy", "saved"
	for _, h := range []*Handle{replaced, w.open(c)} {
		info, err := os.Stat(filepath.Join(h.Conn().Record.Settings.PersistDir, "workspace"))
		w.ok(err)
		w.equal("what others may write", info.Mode().Perm()&0o002, fs.FileMode(0))
	}
}

func TestARestoreOnAFullDiskSaysHowToGoOn(t *testing.T) {
	w := newWorld(t)
	w.saved()
	client := w.Client()
	client.Before = func(step string) error {
		if step == "guest unpack" {
			return syscall.ENOSPC
		}
		return nil
	}
	h, err := w.openIn(client, w.bare("box"))
	w.ok(err)
	defer h.Close()
	conn := h.Conn()
	w.contains(h.Restore(t.Context(), "saved"), "purge the sandbox first")
	w.equal("the markers", w.state(h), allOld)
	w.equal("the same connection", h.Conn() == conn, true)
}

func TestACollectionTakesOnlyOldUnfinishedRecords(t *testing.T) {
	w := newWorld(t)
	old, recent := filepath.Join(w.home, "records", ".new-1"), filepath.Join(w.home, "records", ".new-2")
	w.ok(cmp.Or(os.Mkdir(filepath.Dir(old), 0o700), os.WriteFile(old, nil, 0o600), os.WriteFile(recent, nil, 0o600)))
	w.ok(os.Chtimes(old, time.Time{}, time.Now().Add(-time.Hour)))
	w.collect()
	w.equal("what is left", w.files(), []string{"records/.new-2"})
}
