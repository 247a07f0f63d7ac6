package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// usableSnapshot checks all of a snapshot, before anything is given up for it.
func (m *Manager) usableSnapshot(ctx context.Context, ref string) (*Snapshot, error) {
	s, err := m.findSnapshot(ref)
	if err != nil {
		return nil, err
	}
	if s.Version > snapshotVersion || s.Record != nil && s.Record.Version > recordVersion {
		return nil, fmt.Errorf("the snapshot %q was taken %w", ref, errNewer)
	} else if s.Record == nil || len(s.Archives) != len(s.Record.Own) {
		err = errors.New("its description cannot be read")
	} else if _, err = m.image(ctx, &Record{Layer: s.Layer}); errors.Is(err, engine.ErrNotFound) {
		err = fmt.Errorf("this engine does not have its image, %s", s.Layer)
	}
	for _, a := range s.Archives {
		if err == nil {
			err = a.verify(m.snapshotDir(s.ID))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the snapshot %q cannot be used, and nothing was changed: %w", ref, err)
	}
	return s, nil
}

// applyTo makes r's container start from the snapshot's layer.
func (s *Snapshot) applyTo(r *Record) {
	r.Layer, r.Image, r.HomeInLayer = s.Layer, s.Record.Image, !s.Record.mounted("/home")
	r.Settings.Image, r.ImageChosen = s.Record.Settings.Image, s.Record.ImageChosen
}

// restore gives a new container the files of s. After an error, the persistent
// files are as they were, or will be put back. old, if set, is being replaced.
func (m *Manager) restore(ctx context.Context, conn *Conn, was *Record, s *Snapshot, old *engine.Container) error {
	m.progress("restoring the sandbox's files", 0, 0)
	r := conn.Record
	var undo *carry
	if r.Persistent() {
		if other, err := m.sharer(ctx, r); err != nil {
			return err
		} else if other != "" {
			return fmt.Errorf("the snapshot was not restored, because %s keeps its files in %s too; remove that sandbox, or restore under another name and persist_dir", other, m.filesPlace(r))
		}
		if old != nil && was.Persistent() {
			// Its processes could write to the directories that the two share.
			if err := m.Engine.Stop(ctx, old.ID, stopGrace); err != nil {
				return err
			}
		}
		undo = &carry{Instance: was.Instance, Place: m.filesPlace(r)}
		if err := m.pack(ctx, conn, undo); err != nil {
			return fmt.Errorf("the snapshot was not restored, because the present files cannot be saved first: %w", err)
		}
		var cancel func()
		ctx, cancel = lingering(ctx)
		defer cancel()
	}
	covered, err := unpackAll(ctx, conn, m.snapshotDir(s.ID), s.Archives, true)
	if err != nil {
		if undo != nil {
			if _, err := unpackAll(ctx, conn, undo.dir, undo.Archives, true); err == nil {
				os.RemoveAll(undo.dir)
			}
		}
		return fmt.Errorf("the snapshot was not restored: %w", err)
	}
	for _, a := range covered {
		conn.Notices = append(conn.Notices, fmt.Sprintf("files of the snapshot's %s were not restored, because a mount of yours is there", a.Target))
	}
	if r.mounted("/workspace") && !slices.Contains(r.Own, "/workspace") {
		conn.Notices = append(conn.Notices, "/workspace is a mount of yours, so it is shared with the host and no part of the snapshot")
	}
	return nil
}
