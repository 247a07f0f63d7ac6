package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/project"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// projectPlace returns the place that holds what only the sandbox has of its project.
// It is zero if that is in the container's layer.
func (m *Manager) projectPlace(r *Record) place {
	for _, p := range m.places(r) {
		if r.isLive() && persistentNames[p.target] == liveRepositoryName || !r.isLive() && p.target == project.Workspace {
			return p
		}
	}
	return place{}
}

// keepsProject reports whether the project's work outlives the container.
func (m *Manager) keepsProject(r *Record) bool { return m.projectPlace(r).persistent() }

func (m *Manager) lostByStopping(r *Record) bool {
	p := m.projectPlace(r)
	if p.target == "" {
		return m.Traits.StopLosesLayer
	}
	return !p.persistent() && !p.declared
}

func (m *Manager) projectCache() string { return m.enginePath(m.ID(), "project-cache") }

// lastProject returns the record of a sandbox that has a project, or nil, and its container if it
// has one. For a sandbox that was removed without its files, the record is made up from the note.
func (m *Manager) lastProject(ctx context.Context) (*Record, *engine.Container, error) {
	note, err := project.ReadNote(m.projectNote(m.ID()))
	if err != nil || note == nil && !m.Traits.SharedNames {
		return nil, nil, err
	}
	var r *Record
	c, err := m.Engine.Find(ctx, m.containerName())
	if errors.Is(err, engine.ErrNotFound) {
		c = nil
		r, err = m.store().Load(nil)
	} else if err == nil {
		r, _, err = m.recordOf(c)
	}
	switch {
	case err != nil && note == nil:
		return nil, nil, nil // the step that is being guarded says what is wrong
	case err != nil:
		return nil, nil, err
	case r != nil && r.Settings.HasProject():
		return r, c, nil
	case note == nil:
		return nil, nil, nil
	}
	s := spec.Settings{Project: spec.ProjectCopy, ProjectDir: note.Dir, Persist: new(true), PersistDir: m.persistDir(m.config.Settings.PersistDir, m.config.Defaults)}
	r = &Record{Settings: s, ProjectPath: note.Path, Own: []string{project.Workspace}, NamedVolumes: m.usesVolumes()}
	if note.Live {
		r.Settings.Project, r.Own = spec.ProjectLive, []string{project.MountedGitDir}
	}
	r.Mounts = r.Own
	return r, nil, nil
}

// ErrUnknown means that only a sandbox that runs could tell whether it has unapplied work.
var ErrUnknown = errors.New("its files cannot be read while it is not running")

// Unapplied reports whether the sandbox's project has work that the host lacks. It starts nothing.
func (m *Manager) Unapplied(ctx context.Context) (bool, error) {
	r, c, err := m.lastProject(ctx)
	if err != nil || r == nil {
		return false, err
	}
	return m.unapplied(ctx, r, c, false)
}

// unapplied asks the guest of a container that runs, and otherwise reads the files on the host.
// With mayStart, it starts a container whose files are elsewhere.
func (m *Manager) unapplied(ctx context.Context, r *Record, c *engine.Container, mayStart bool) (bool, error) {
	p, place := m.project(r), m.projectPlace(r)
	if c == nil || c.State != engine.Running {
		inMemory := place.target != "" && !place.persistent() && !place.declared
		if inMemory || place.target == "" && (c == nil || p.Live) || place.dir != "" && !exists(place.dir) {
			return false, nil
		}
		if place.dir != "" {
			p.Guest = project.Local{Dir: place.dir, At: place.target, Cache: m.projectCache()}
			if unapplied, err := p.Unapplied(ctx); err == nil && (unapplied || readable(place.dir)) {
				return unapplied, nil
			}
		}
		if c == nil || !mayStart {
			return false, ErrUnknown
		}
	}
	conn, err := m.attachForFiles(ctx, c, r)
	if err != nil {
		return false, err
	}
	defer conn.Link.Close()
	p.Guest = projectGuest{conn.Link}
	return p.Unapplied(ctx)
}

// readable reports whether the host's user may list all of a directory, and so could not have missed new files.
func readable(dir string) bool {
	return filepath.WalkDir(dir, func(_ string, _ os.DirEntry, err error) error { return err }) == nil
}

// guardWork refuses a step that would drop a project's unapplied work, unless the config allows that.
// drops reports whether the step would, for the sandbox that a record describes.
func (m *Manager) guardWork(ctx context.Context, step string, drops func(*Record) bool) error {
	r, c, err := m.lastProject(ctx)
	if err == nil && r != nil && r.isLive() && c != nil {
		m.project(r).Sweep(ctx) // this may be the last that hutch sees of the sandbox
	}
	if m.config.DropUnapplied || err == nil && (r == nil || !drops(r)) {
		return nil
	}
	unapplied := false
	if err == nil {
		unapplied, err = m.unapplied(ctx, r, c, true)
	}
	if _, down := errors.AsType[*engine.UnavailableError](err); down || ctx.Err() != nil {
		return err
	} else if err != nil {
		return hint.With(fmt.Errorf("the sandbox %q may have %w, which %s would drop: %v", m.Identity.Name, project.ErrUnapplied, step, err), hint.Force)
	} else if unapplied {
		return hint.With(fmt.Errorf("the sandbox %q has %w to %s, which %s would drop", m.Identity.Name, project.ErrUnapplied, r.Settings.ProjectDir, step), hint.Force)
	}
	return nil
}

// guardReplacement is guardWork for a new container that would not have the project's files.
// Going back to a snapshot is a request to drop them.
func (m *Manager) guardReplacement(ctx context.Context, want Want) error {
	if !want.Recreate || want.Snapshot != "" || m.throwaway != "" || !exists(m.projectNote(m.ID())) {
		return nil
	}
	if was, err := m.store().Load(nil); err == nil && was != nil && !replacementDrops(was, want) {
		return nil // which spares the usual call a look at the engine
	}
	return m.guardWork(ctx, "a new container", func(was *Record) bool { return was.Instance != "" && replacementDrops(was, want) })
}

// replacementDrops is false for files in memory or in the layer, which a new container is given.
// Persistent files stay where they are, whether or not it mounts them.
func replacementDrops(was *Record, want Want) bool {
	return slices.ContainsFunc(was.drift(was.with(want)).Refused, func(change string) bool {
		key, _, _ := strings.Cut(change, " ")
		return key == "project" || was.Persistent() && slices.Contains([]string{"layout", "persist", "persist_dir"}, key)
	})
}

// holdsWork reports whether a stopped container's layer has a copy of a project, which may have
// unapplied work. Only starting it could tell.
func (m *Manager) holdsWork(c *engine.Container) bool {
	if m.config.DropUnapplied || m.throwaway != "" {
		return false
	}
	r, _, err := m.recordOf(c)
	return err == nil && r.Settings.Project == spec.ProjectCopy && m.projectPlace(r).target == ""
}
