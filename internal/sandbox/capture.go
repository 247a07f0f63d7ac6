package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// A draft is a snapshot that is not listed yet. Its directory keeps pruneLayers
// from its image, and its lock tells Collect that its process is alive.
type draft struct {
	Snapshot
	manager *Manager
	lock    *flock.Flock
	notices []string
}

const draftLockFile = "lock"

// lockSnapshots guards the profile's list of snapshots, briefly.
func (m *Manager) lockSnapshots(ctx context.Context) (unlock func(), err error) {
	_, unlock, err = diskStore{lock: m.lockPathOf(m.Identity.Scope() + ".snapshots")}.Lock(ctx)
	return unlock, err
}

func (m *Manager) newDraft(ctx context.Context) (*draft, error) {
	unlock, err := m.lockSnapshots(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	id := newID()
	d := &draft{
		Snapshot: Snapshot{Version: snapshotVersion, ID: id, Sandbox: m.Identity.Name, Created: time.Now(), Layer: m.layerRepository() + ":" + id},
		manager:  m, lock: flock.New(filepath.Join(m.snapshotDir(id), draftLockFile)),
	}
	if err := os.MkdirAll(m.snapshotDir(id), 0o700); err != nil {
		return nil, err
	}
	return d, d.lock.Lock()
}

// draftOfLayer saves the layer of a container that has stopped.
func (m *Manager) draftOfLayer(ctx context.Context, c *engine.Container) (*draft, error) {
	layers, err := m.layers()
	if err != nil {
		return nil, err
	}
	d, err := m.newDraft(ctx)
	if err != nil {
		return nil, err
	}
	if err := layers.Commit(ctx, c.ID, d.Layer, false); err != nil {
		d.discard(ctx)
		return nil, err
	}
	return d, nil
}

// discard deletes the draft. Its image stays while a container runs on it.
func (d *draft) discard(ctx context.Context) {
	os.RemoveAll(d.manager.snapshotDir(d.ID))
	d.lock.Close()
	d.manager.pruneLayers(ctx)
}

// publish lists the draft as a snapshot, unless another has taken its name.
func (d *draft) publish(ctx context.Context, name string) error {
	m := d.manager
	// A loss of power must not leave a snapshot that is listed without its files. The
	// sandbox runs again by now, and the native engine's layers are on this disk by default.
	if err := home.Flush(m.snapshotDir(d.ID)); err != nil {
		return fmt.Errorf("cannot write the snapshot to disk: %w", err)
	}
	unlock, err := m.lockSnapshots(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := m.checkSnapshotName(name); err != nil {
		return err
	}
	d.Name = name
	if err := m.writeJSON(filepath.Join(m.snapshotDir(d.ID), snapshotFile), d.Snapshot); err != nil {
		return err
	}
	return d.lock.Close()
}

// capture saves all that a sandbox owns as it is at one moment. copyDirs, if set,
// is called in that moment too, and returns the places that need no archive.
func (m *Manager) capture(ctx context.Context, conn *Conn, copyDirs func(context.Context) ([]place, error)) (_ *draft, err error) {
	layers, err := m.layers()
	if err != nil {
		return nil, err
	}
	ctx, unlock, err := m.store().Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	d, err := m.newDraft(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.discard(ctx)
		}
	}()
	if d.Record, err = m.latest(conn); err != nil {
		return nil, err
	}
	frozen, err := freezeProcesses(ctx, conn.Link)
	if errors.Is(err, errCannotFreeze) {
		d.notices = append(d.notices, fmt.Sprintf("its processes ran on while its files were saved, because %v; stop it once, and they are held still from then on", err))
	} else if err != nil {
		return nil, err
	}
	defer frozen.release()

	m.progress("saving the sandbox's files", 0, 0)
	saving, savingCtx := errgroup.WithContext(ctx)
	saving.Go(func() error { return layers.Commit(savingCtx, conn.Container, d.Layer, frozen == nil) })
	saving.Go(func() (err error) {
		var copied []place
		if copyDirs != nil {
			if copied, err = copyDirs(savingCtx); err != nil {
				return err
			}
		}
		rest := slices.DeleteFunc(m.places(d.Record), func(p place) bool {
			return slices.ContainsFunc(copied, func(c place) bool { return c.target == p.target })
		})
		if rest, err = d.seal(savingCtx, conn, rest); err != nil {
			return err
		}
		packed, err := pack(savingCtx, conn, rest, m.snapshotDir(d.ID))
		d.Archives = append(d.Archives, packed...)
		return err
	})
	if err := saving.Wait(); err != nil {
		return nil, err
	}
	return d, frozen.thaw(ctx)
}

// unsavedNotices warns that the directory where the user works is not the sandbox's own.
func (r *Record) unsavedNotices() []string {
	target := cmp.Or(r.HostDirMount, "/workspace")
	if !r.mounted(target) || slices.Contains(r.targets(), target) {
		return nil
	}
	return []string{target + " is a mount of yours, so it is shared with the host and no part of the snapshot"}
}

// abandonedDrafts lists the directories of drafts whose processes have died.
func (m *Manager) abandonedDrafts(ctx context.Context) (dirs []string) {
	entries, _ := os.ReadDir(m.snapshotDir(""))
	if len(entries) == 0 {
		return nil
	}
	unlock, err := m.lockSnapshots(ctx)
	if err != nil {
		return nil
	}
	defer unlock()
	for _, entry := range entries {
		dir := m.snapshotDir(entry.Name())
		lock := diskStore{lock: filepath.Join(dir, draftLockFile)}
		// An older hutch takes no lock, and may still be at work on a recent one.
		dead := exists(lock.lock) && !lock.Locked(ctx) || !exists(lock.lock) && olderThan(dir, 24*time.Hour)
		if _, err := os.Stat(filepath.Join(dir, snapshotFile)); dead && errors.Is(err, fs.ErrNotExist) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
