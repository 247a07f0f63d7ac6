package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// createAbsent makes the container of a sandbox that has none.
func (m *Manager) createAbsent(ctx context.Context, want Want) (*Box, error) {
	was, err := m.loadRecord()
	if err != nil {
		return nil, err
	}
	if was = cmp.Or(was, want.Last); was == nil {
		return m.createFirst(ctx, want)
	} else if want.New {
		return nil, m.taken()
	}
	next := was.with(want)
	if want.Recreate {
		return m.recreate(ctx, nil, was, next, want)
	}
	// Losing its container must not give a sandbox a network, or part it from its files.
	essence := func(s spec.Settings) spec.Settings {
		return spec.Settings{Image: s.Image, Network: s.Network, Persist: s.Persist, PersistDir: s.PersistDir}
	}
	drift := spec.Compare(essence(was.Settings), essence(next.Settings))
	if drift.Refused != nil {
		return nil, &ChangeError{m.Identity.Name, drift.Refused}
	}
	next.Defaults = want.Defaults.over(was.Defaults)
	if next.Layer != "" {
		if _, err := m.Engine.Image(ctx, next.Layer); errors.Is(err, engine.ErrNotFound) || drift.Image {
			next.Layer = ""
		}
	}
	lost := "its files, sessions and processes are gone"
	if m.stillKept(was) || m.carried(was, nil) != nil {
		lost = "/root and /workspace are as they were, but installed packages, other files, sessions and processes are gone"
	}
	box, err := m.createAlone(ctx, was, next, nil)
	if err != nil {
		return nil, err
	}
	box.Notices = slices.Insert(box.Notices, 0, "the sandbox's container had been removed, so a new one was made: "+lost)
	return box, nil
}

// createFirst makes a sandbox that has no past.
func (m *Manager) createFirst(ctx context.Context, want Want) (*Box, error) {
	r := &Record{}
	var from *Snapshot
	if want.Snapshot != "" {
		var err error
		if from, err = m.usableSnapshot(ctx, want.Snapshot); err != nil {
			return nil, err
		}
		*r = *from.Record
		r.Settings.PersistDir, r.NamedVolumes = "", false
	}
	r = r.with(want)
	r.Defaults = want.Defaults.over(r.Defaults)
	if from != nil {
		from.applyTo(r)
		if !want.Recreate && !exists(m.carryDir()) && (m.usesVolumes() || hasFiles(m.persistDir(r.Settings.PersistDir, r.Defaults))) {
			return nil, m.taken()
		}
	}
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	sweeping.Go(func() { m.sweep(ctx) })
	box, err := m.createAlone(ctx, &Record{}, r, from)
	if err == nil && want.Rules != nil && !r.Proxied() {
		box.Notices = append(box.Notices, fmt.Sprintf("the egress settings are not in force, because the network is %s and not proxy", r.Settings.Network))
	}
	return box, err
}

// createAlone makes a container where there is none to replace. from may be nil.
func (m *Manager) createAlone(ctx context.Context, was, next *Record, from *Snapshot) (*Box, error) {
	carried := m.carried(was, nil)
	var notices []string
	if from != nil && carried != nil {
		var err error
		if notices, err = m.giveUpCarried(); err != nil {
			return nil, err
		}
	}
	box, err := m.create(ctx, m.containerName(), next, func(box *Box) error {
		if from != nil {
			return m.restore(ctx, box, was, from, nil)
		}
		return m.putBack(ctx, box, carried)
	})
	if err != nil {
		m.carried(was, nil) // to drop what is of no use
		return nil, err
	}
	os.RemoveAll(m.carryDir())
	box.Notices = slices.Concat(box.Notices, notices, m.leftBehind(was, next))
	return box, nil
}

// create makes a container under the given name, and calls prepare once its
// guest has answered. It completes and saves r. After an error, no container
// is left.
func (m *Manager) create(ctx context.Context, name string, r *Record, prepare func(*Box) error) (*Box, error) {
	s := &r.Settings
	s.Image, s.Network = cmp.Or(s.Image, r.Defaults.Image), cmp.Or(s.Network, "open")
	r.ExtraEnv = nil
	if err := m.checkEgress(r); err != nil {
		return nil, err // before a pull that may take minutes
	}
	var facts engine.Facts
	var factsErr error
	var asking sync.WaitGroup
	asking.Go(func() { facts, factsErr = m.Engine.Facts(ctx) })
	image, err := m.image(ctx, r)
	asking.Wait()
	if err = cmp.Or(err, factsErr); err != nil {
		return nil, err
	}
	if r.Layer == "" {
		r.Image, r.HomeInLayer = *image, false
	}
	movable, err := m.placeFiles(r, facts)
	if err != nil {
		return nil, err
	}
	in := spec.Input{
		Settings: r.effective(), Defaults: r.Defaults.limits(), DefaultDisk: r.Defaults.Disk, DefaultWorkdir: r.Defaults.Workdir,
		Facts: facts, Image: r.Image, Host: m.Host, KeepHome: r.HomeInLayer,
	}
	autoRemove := m.Throwaway != ""
	var notices []string
	for mayLend := true; ; {
		if r.NamedVolumes {
			in.VolumePrefix = m.volumePrefix()
		}
		plan, err := spec.Build(in)
		if err != nil {
			return nil, err
		}
		plan.Spec.Name, plan.Spec.AutoRemove = name, autoRemove
		lent, answered := mayLend && m.lend(ctx, r, plan, facts), false
		box, err := m.launch(ctx, r, plan, facts, func(box *Box) error {
			answered = true
			return prepare(box)
		})
		_, refused := errors.AsType[*wire.Error](err)
		switch {
		case err == nil:
			if !mayLend {
				home.WriteFile(m.unlentNote(), nil)
			}
			box.Notices = slices.Concat(plan.Notices, notices, box.Notices, m.claim(r))
			return box, nil
		case errors.Is(err, engine.ErrNoQuota) && !in.NoQuota:
			in.NoQuota = true
		case lent && !answered && !refused && ctx.Err() == nil:
			mayLend = false // the engine may not see the cache, or run programs from it
		case errors.Is(err, errVanished) && autoRemove:
			autoRemove = false // once more, to read its log
		case errors.Is(err, engine.ErrNoSource) && movable && !r.NamedVolumes && !hasFiles(s.PersistDir) && blames(err, plan.Own):
			r.NamedVolumes = true
			notices = append(notices, fmt.Sprintf("the engine cannot see %s, so /root and /workspace are kept in %s", s.PersistDir, m.filesPlace(r)))
		case errors.Is(err, engine.ErrNoSource):
			return nil, fmt.Errorf("%w; share that directory with the engine's machine, or copy it in with hutch cp", err)
		default:
			return nil, err
		}
	}
}

// blames reports whether err names the source of one of the mounts.
func blames(err error, mounts []engine.Mount) bool {
	return slices.ContainsFunc(mounts, func(m engine.Mount) bool { return m.Kind == engine.Bind && strings.Contains(err.Error(), m.Source) })
}

// image returns the image that a container is to run, pulling it if need be.
func (m *Manager) image(ctx context.Context, r *Record) (*engine.Image, error) {
	ref := r.Settings.Image
	if r.Layer != "" {
		return m.Engine.Image(ctx, r.Layer)
	}
	image, err := m.Engine.Image(ctx, ref)
	if !errors.Is(err, engine.ErrNotFound) {
		return image, err
	}
	m.Progress("pulling "+ref, 0, 0)
	err = m.Engine.Pull(ctx, ref, r.Settings.Platform(m.Host), func(done, total int64) { m.Progress("pulling "+ref, done, total) })
	if err != nil {
		return nil, err
	}
	return m.Engine.Image(ctx, ref)
}
