package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// Stop stops the sandbox's container.
func (m *Manager) Stop(ctx context.Context) error {
	ctx, unlock, err := m.store().Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	c, err := m.find(ctx)
	if errors.Is(err, engine.ErrNotFound) || err == nil && !m.owns(c) {
		return m.notFound()
	} else if err != nil {
		return err
	}
	return m.Engine.Stop(ctx, c.ID, stopGrace)
}

// Remove removes the sandbox's container, and forgets its settings. It returns
// where the persistent files are, or with purge deletes them.
func (m *Manager) Remove(ctx context.Context, purge bool) (kept string, err error) {
	// These say where to look for the files of a sandbox that was removed before.
	want, err := m.want(Config{Settings: spec.Settings{PersistDir: m.config.Settings.PersistDir}, Defaults: Defaults{PersistDir: m.config.Defaults.PersistDir}})
	if err != nil {
		return "", err
	}
	ctx, unlock, err := m.store().Lock(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	c, err := m.find(ctx)
	if err != nil && !errors.Is(err, engine.ErrNotFound) {
		return "", err
	}
	r, loadErr := m.store().Load(nil)
	if errors.Is(loadErr, errNewer) {
		return "", loadErr
	}
	known, filled := c != nil || r != nil || loadErr != nil, cmp.Or(r, &Record{})
	if c != nil {
		if !m.owns(c) {
			return "", m.notFound()
		}
		if own, saved, err := m.recordOf(c); errors.Is(err, errNewer) {
			return "", err
		} else if saved {
			r, filled = own, own
		} else if err == nil {
			r, filled = own, &Record{}
		}
		if err := m.Engine.Remove(ctx, c.ID, true); err != nil {
			return "", err
		}
	}
	r = cmp.Or(r, &Record{})
	r.Settings.PersistDir, r.NamedVolumes = m.keptIn(r, want), r.NamedVolumes || !r.Persistent() && m.usesVolumes()
	claim := m.claimPath(r.Settings.PersistDir)
	if r.Layer != "" {
		m.pruneLayers(ctx)
	}
	var places []string
	if r.NamedVolumes || exists(r.Settings.PersistDir) {
		places = append(places, m.filesPlace(r))
	}
	if !known && (!purge || places == nil) {
		return "", m.notFound()
	}
	var shared error
	if purge {
		other, err := m.sharer(ctx, r)
		if other == "" && hasFiles(r.Settings.PersistDir) {
			other = m.claimant(r.Settings.PersistDir)
		}
		if err != nil {
			return "", err
		} else if other != "" {
			shared = fmt.Errorf("the sandbox %q is removed, but its files are not, because %s keeps its own in %s too; purge that one to delete them",
				m.Identity.Name, other, m.filesPlace(r))
		} else if err := m.purge(ctx, r.Settings.PersistDir); err != nil {
			return "", err // and the record stays, so that it can be run again
		}
		os.Remove(claim)
		os.Remove(filepath.Dir(claim))
		os.RemoveAll(m.carryDir())
		egress.Forget(m.Dirs.Egress(), m.egressSandbox())
		places = nil
	} else if m.carried(filled, nil) != nil {
		aside := m.asideDir()
		if err := moveTo(m.carryDir(), aside); err != nil {
			return "", err
		}
		places = append(places, aside)
	}
	if err := m.store().Delete(); err != nil {
		return "", err
	}
	return strings.Join(places, " and "), shared
}

// discard removes a throwaway sandbox. r is nil if it never answered.
func (m *Manager) discard(ctx context.Context, r *Record) error {
	ctx, cancel := detached(ctx)
	defer cancel()
	defer m.forgetThrowaway()
	if r == nil {
		return nil
	}
	if r.Persistent() {
		m.Engine.Stop(ctx, m.containerName(), stopGrace) // let it finish writing
	}
	err := m.Engine.Remove(ctx, m.containerName(), true)
	if r.Layer != "" {
		m.pruneLayers(ctx)
	}
	if r.Persistent() && m.carried(r, nil) != nil {
		notice, moveErr := m.setAside(m.carryDir())
		return cmp.Or(err, moveErr, errors.New(notice))
	}
	os.RemoveAll(m.carryDir())
	return err
}
