package sandbox

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// Entry is a sandbox's container with what hutch knows about it.
type Entry struct {
	engine.Container
	Sandbox   string
	Throwaway bool
	Record    *Record
	Files     string // where the persistent files are, if there are any
}

// of returns a manager for another container of the profile.
func (m *Manager) of(c *engine.Container) *Manager {
	throwaway := ""
	if c.Labels[labelThrowaway] == "true" {
		throwaway = strings.TrimSuffix(strings.TrimPrefix(c.Name, "hutch-"), "-next")
	}
	return m.sibling(c.Labels[labelName], throwaway)
}

func (m *Manager) entry(c *engine.Container) Entry {
	m = m.of(c)
	e := Entry{Container: *c, Sandbox: m.Identity.Name, Throwaway: m.throwaway != ""}
	if e.Record, _, _ = m.recordOf(c); e.Record == nil {
		e.Record = &Record{}
	} else if e.Record.Persistent() {
		e.Files = m.filesPlace(e.Record)
	}
	return e
}

// Inspect describes the sandbox.
func (m *Manager) Inspect(ctx context.Context) (Entry, error) {
	c, err := m.Engine.Find(ctx, m.containerName())
	if errors.Is(err, engine.ErrNotFound) && m.replacing() {
		if next, nextErr := m.Engine.Find(ctx, m.nextName()); nextErr == nil && m.takesOver(next) {
			c, err = next, nil
		}
	}
	if errors.Is(err, engine.ErrNotFound) || err == nil && !m.owns(c) {
		return Entry{}, m.notFound()
	} else if err != nil {
		return Entry{}, err
	}
	if _, _, err := m.recordOf(c); err != nil && !errors.Is(err, errNewer) {
		return Entry{}, err
	}
	return m.entry(c), nil
}

// takesOver reports whether a replacement container has become the sandbox in all
// but its name.
func (m *Manager) takesOver(next *engine.Container) bool {
	_, saved, _ := m.recordOf(next)
	return saved || m.throwaway != ""
}

// containers lists the profile's containers. One that somebody else has made
// from a snapshot's image has the labels too, but not the name.
func (m *Manager) containers(ctx context.Context) ([]engine.Container, error) {
	all, err := m.Engine.List(ctx, map[string]string{labelScope: m.Identity.Scope()})
	return slices.DeleteFunc(all, func(c engine.Container) bool {
		other := m.of(&c)
		return c.Name != other.containerName() && c.Name != other.nextName() ||
			other.throwaway != "" && !strings.HasPrefix(other.throwaway, throwawayPrefix)
	}), err
}

// List describes the profile's sandboxes, without their limits and mounts.
func (m *Manager) List(ctx context.Context) ([]Entry, error) {
	all, err := m.containers(ctx)
	var entries []Entry
	names := map[string]bool{}
	for _, c := range all {
		names[c.Name] = true
	}
	for _, c := range all {
		// A sandbox has two containers while one replaces the other.
		if owner := m.of(&c); c.Name != owner.nextName() || !names[owner.containerName()] && owner.takesOver(&c) {
			entries = append(entries, m.entry(&c))
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Sandbox+"\x00"+a.Name, b.Sandbox+"\x00"+b.Name) })
	return entries, err
}
