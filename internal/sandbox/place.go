package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// placeFiles decides where a new container's /root and /workspace are kept. It
// reports whether that was hutch's choice, which may then fall on volumes.
func (m *Manager) placeFiles(r *Record, facts engine.Facts) (movable bool, err error) {
	s := &r.Settings
	if m.Identity.Name == "" && s.PersistDir == "" {
		s.Persist = new(false)
	}
	s.Persist = cmp.Or(s.Persist, new(true))
	switch {
	case !*s.Persist:
	case s.PersistDir == "":
		s.PersistDir, r.NamedVolumes = m.persistDir("", r.Defaults), facts.Remote || m.usesVolumes()
		return true, nil
	case facts.Remote && !r.NamedVolumes:
		return false, fmt.Errorf("persist_dir: the engine is on another machine, and cannot see %s; leave it out to keep the files in volumes there", s.PersistDir)
	}
	return false, nil
}

// persistDir is where the persistent files go. Those that an earlier sandbox
// of the name has left in hutch's own directory come before a default.
func (m *Manager) persistDir(stated string, d Defaults) string {
	if stated == "" && (d.PersistDir == "" || hasFiles(m.ownDir())) {
		return m.ownDir()
	}
	return cmp.Or(stated, d.PersistDir)
}

func (m *Manager) ownDir() string { return filepath.Join(m.Dirs.Data, "sandboxes", m.Identity.ID()) }

func (m *Manager) volumePrefix() string { return "hutch-" + m.Identity.ID() }

// volumesMarker is a file that outlives the record, and says that the sandbox's
// files are in named volumes.
func (m *Manager) volumesMarker() string { return m.enginePath(m.Identity.ID(), "volumes") }

func (m *Manager) usesVolumes() bool { return exists(m.volumesMarker()) }

// stillKept reports whether a sandbox has persistent files that nobody has purged.
func (m *Manager) stillKept(r *Record) bool {
	if r.NamedVolumes {
		return r.Persistent() && (m.usesVolumes() || m.Traits.SharedNames)
	}
	return r.Persistent() && slices.ContainsFunc(persistentDirs[:], func(name string) bool { return exists(filepath.Join(r.Settings.PersistDir, name)) })
}

// filesPlace says where a sandbox's persistent files are.
func (m *Manager) filesPlace(r *Record) string {
	if describe := m.Traits.DescribeVolumes; describe != nil {
		return describe(m.volumePrefix())
	} else if r.NamedVolumes {
		return fmt.Sprintf("the volumes %s-home and %[1]s-workspace", m.volumePrefix())
	}
	return r.Settings.PersistDir
}

// leftBehind tells of persistent files that a new container does not mount.
func (m *Manager) leftBehind(was, next *Record) []string {
	if was.Persistent() && (!next.Persistent() || m.filesPlace(next) != m.filesPlace(was) ||
		slices.ContainsFunc(was.Own, func(t string) bool { return !slices.Contains(next.Own, t) })) {
		return []string{"the persistent files that are no longer mounted stay in " + m.filesPlace(was)}
	}
	return nil
}

// sharer describes another sandbox of this engine that keeps its files where r
// does, or returns "".
func (m *Manager) sharer(ctx context.Context, r *Record) (string, error) {
	sameDir := func(other *Record) bool {
		a, b := r.Settings.PersistDir, other.Settings.PersistDir
		return other.Persistent() && !other.NamedVolumes && !r.NamedVolumes && (a == b || spec.SameFile(a, b))
	}
	for _, id := range m.idsWithFile("json") {
		data, _ := os.ReadFile(m.enginePath(id, "json"))
		if other, err := decodeRecord(data, ""); err == nil && id != m.ID() && sameDir(other) {
			return fmt.Sprintf("the sandbox %q", other.Name), nil
		}
	}
	// Throwaways have no record on file, and another state directory has its own.
	all, err := m.Engine.List(ctx, map[string]string{labelVersion: labelsVersion})
	for _, c := range all {
		other, err := decodeRecord([]byte(c.Labels[labelRecord]), "")
		if err != nil || c.Name == m.containerName() || c.Name == m.nextName() || !strings.HasPrefix(c.Name, "hutch-") {
			continue
		}
		namesake := c.Labels[labelScope] == m.Identity.Scope() && c.Labels[labelName] == m.Identity.Name
		if sameDir(other) || namesake && r.NamedVolumes && other.NamedVolumes && other.Persistent() {
			return fmt.Sprintf("the sandbox %q (container %s)", c.Labels[labelName], c.Name), nil
		}
	}
	return "", err
}
