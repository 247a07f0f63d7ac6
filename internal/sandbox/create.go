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
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// createAbsent makes the container of a sandbox that has none.
func (m *Manager) createAbsent(ctx context.Context, want Want) (*Conn, error) {
	was, err := m.store().Load(nil)
	if err != nil {
		return nil, err
	}
	if was = cmp.Or(was, want.Last); was == nil {
		return m.createFirst(ctx, want)
	} else if want.New {
		return nil, m.nameTaken()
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
		return nil, m.changeError(drift.Refused)
	}
	next.Defaults = want.Defaults.over(was.Defaults)
	if next.Layer != "" {
		if _, err := m.image(ctx, next); errors.Is(err, engine.ErrNotFound) || drift.Image {
			next.Layer = ""
		}
	}
	lost := "its files, sessions and processes are gone"
	if m.stillKept(was) || m.carried(was, nil) != nil {
		lost = "/root and /workspace are as they were, but installed packages, other files, sessions and processes are gone"
	}
	conn, err := m.createAlone(ctx, was, next, nil)
	if err != nil {
		return nil, err
	}
	conn.Notices = slices.Insert(conn.Notices, 0, "the sandbox's container had been removed, so a new one was made: "+lost)
	return conn, nil
}

// createFirst makes a sandbox that has no past.
func (m *Manager) createFirst(ctx context.Context, want Want) (*Conn, error) {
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
			return nil, m.nameTaken()
		}
	}
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	sweeping.Go(func() { m.sweep(ctx) })
	conn, err := m.createAlone(ctx, &Record{}, r, from)
	if err == nil && want.Rules != nil && !r.Proxied() {
		conn.Notices = append(conn.Notices, fmt.Sprintf("the egress settings are not in force, because the network is %s and not proxy", r.Settings.Network))
	}
	return conn, err
}

// createAlone makes a container where there is none to replace. from may be nil.
func (m *Manager) createAlone(ctx context.Context, was, next *Record, from *Snapshot) (*Conn, error) {
	carried := m.carried(was, nil)
	var notices []string
	if from != nil && carried != nil {
		var err error
		if notices, err = m.giveUpCarried(); err != nil {
			return nil, err
		}
	}
	conn, err := m.create(ctx, m.containerName(), next, func(conn *Conn) error {
		if from != nil {
			return m.restore(ctx, conn, was, from, nil)
		}
		return m.putBack(ctx, conn, carried)
	})
	if err != nil {
		m.carried(was, nil) // to drop what is of no use
		return nil, err
	}
	os.RemoveAll(m.carryDir())
	conn.Notices = slices.Concat(conn.Notices, notices, m.leftBehind(was, next))
	return conn, nil
}

// create makes a container under the given name, and calls prepare once its
// guest has answered. It completes and saves r. After an error, no container
// is left.
func (m *Manager) create(ctx context.Context, name string, r *Record, prepare func(*Conn) error) (*Conn, error) {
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
		Facts: facts, Image: r.Image, Host: m.host, KeepHome: r.HomeInLayer,
	}
	autoRemove := m.throwaway != ""
	var notices []string
	for mayMountGuest := true; ; {
		if r.NamedVolumes {
			in.VolumePrefix = m.volumePrefix()
		}
		plan, err := spec.Build(in)
		if err != nil {
			return nil, err
		}
		plan.Spec.Name, plan.Spec.AutoRemove = name, autoRemove
		guestMounted, answered := mayMountGuest && m.mountGuest(ctx, r, plan, facts), false
		conn, err := m.launch(ctx, r, plan, facts, func(conn *Conn) error {
			answered = true
			return prepare(conn)
		})
		_, refused := errors.AsType[*wire.Error](err)
		switch {
		case err == nil:
			if !mayMountGuest {
				home.WriteFile(m.guestMountFailedMarker(), nil)
			}
			conn.Notices = slices.Concat(plan.Notices, notices, conn.Notices, m.claim(r))
			return conn, nil
		case errors.Is(err, engine.ErrNoQuota) && !in.NoQuota:
			in.NoQuota = true
		case guestMounted && !answered && !refused && ctx.Err() == nil:
			mayMountGuest = false // the engine may not see the cache, or run programs from it
		case errors.Is(err, errVanished) && autoRemove:
			autoRemove = false // once more, to read its log
		case errors.Is(err, engine.ErrNoSource) && movable && !r.NamedVolumes && !hasFiles(s.PersistDir) && blames(err, plan.Own):
			r.NamedVolumes = true
			notices = append(notices, fmt.Sprintf("the engine cannot see %s, so /root and /workspace are kept in %s", s.PersistDir, m.filesPlace(r)))
		case errors.Is(err, engine.ErrNoSource):
			return nil, hint.With(fmt.Errorf("%w; share that directory with the engine's machine, or copy its files in", err), hint.Copy)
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
	images, ok := m.Engine.(engine.Images)
	if !ok {
		// This serves for the plan, until the engine boots the real one.
		return &engine.Image{OS: "linux", Arch: "amd64"}, nil
	}
	if r.Layer != "" {
		return images.Image(ctx, r.Layer)
	}
	ref := r.Settings.Image
	image, err := images.Image(ctx, ref)
	if !errors.Is(err, engine.ErrNotFound) {
		return image, err
	}
	m.progress("pulling "+ref, 0, 0)
	err = images.Pull(ctx, ref, r.Settings.Platform(m.host), func(done, total int64) { m.progress("pulling "+ref, done, total) })
	if err != nil {
		return nil, err
	}
	return images.Image(ctx, ref)
}
