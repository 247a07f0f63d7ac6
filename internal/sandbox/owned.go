package sandbox

import (
	"crypto/sha256"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/project"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// A sandbox owns its container's layer, which holds the sessions too, and the
// places that this file lists. Snapshots, forks, restores, replacements and
// purges all work from that list, so that none can leave a place out.

// A place is a mount that holds a sandbox's own files.
type place struct {
	target string
	// dir or volume says where the files are, if they outlive the container. With
	// neither they are in memory, or in an anonymous volume.
	dir, volume string
	// declared marks a volume that the image or the user asked for without naming
	// it. The engine starts a new one with the image's files.
	declared bool
	// inLayer marks one of layerPlaces, which is no mount and may not exist.
	inLayer bool
}

func (p place) persistent() bool { return p.dir != "" || p.volume != "" }

// persistentNames has the names of hutch's own mounts, as directories in a
// PersistDir and as the ends of volumes' names.
var persistentNames = map[string]string{
	"/root": "home", "/workspace": "workspace",
	project.MountedGitDir: liveRepositoryName, project.DetachedGitDir: liveRepositoryName,
}

// targets lists where the sandbox's places are mounted.
func (r *Record) targets() []string { return slices.Concat(r.Own, r.Volumes) }

// inDirs reports whether hutch's own mounts are directories on the host.
func (r *Record) inDirs() bool { return r.Persistent() && !r.NamedVolumes }

// places lists the places of the sandbox that r describes.
func (m *Manager) places(r *Record) (all []place) {
	for _, target := range r.Own {
		p := place{target: target}
		if r.inDirs() {
			p.dir = filepath.Join(r.Settings.PersistDir, persistentNames[target])
		} else if r.Persistent() {
			p.volume = m.volumePrefix(r.Generation) + "-" + persistentNames[target]
		}
		all = append(all, p)
	}
	for _, target := range r.Volumes {
		p := place{target: target, declared: true}
		if r.VolumesNamed {
			p.volume = fmt.Sprintf("%s-%.6x", m.volumePrefix(r.Generation), sha256.Sum256([]byte(target)))
		}
		all = append(all, p)
	}
	return all
}

// layerPlaces lists the directories that a new container is given, although they are in
// the layer: under layout image, or because the image has much in them. A snapshot has
// them already.
func (r *Record) layerPlaces() (all []place) {
	if r.Instance == "" || r.Persistent() {
		return nil
	}
	targets := []string{"/root", "/workspace"}
	// A guest that is not root could not read other users' homes.
	if hostUser := r.Settings.HostUser; r.Settings.Layout != spec.LayoutImage && (hostUser == nil || !*hostUser) {
		targets = append(targets, "/home")
	}
	for _, target := range slices.DeleteFunc(targets, r.mounted) {
		all = append(all, place{target: target, inLayer: true})
	}
	return all
}

// inner lists the other mounts under target, which are not part of that place.
func (r *Record) inner(target string) (paths []wire.Text) {
	for _, mount := range r.Mounts {
		if rel, ok := strings.CutPrefix(mount, target+"/"); ok {
			paths = append(paths, wire.Text(rel))
		}
	}
	return paths
}

// adoptVolumes makes places of the volumes in s that have no name, and adds
// those that the image declares. A persistent sandbox gives them names, so that
// they outlive the container as its other files do.
func (m *Manager) adoptVolumes(r *Record, s *engine.Spec) {
	for _, target := range r.Image.Volumes {
		if target = path.Clean("/" + target); !slices.Contains(targets(s.Mounts), target) && !inGuestRoot(target) {
			s.Mounts = append(s.Mounts, engine.Mount{Kind: engine.Volume, Target: target})
		}
	}
	// Throwaways of one name run side by side, and must not share a database. An
	// engine that has no layer has no volumes but the ones that hutch asks for.
	r.Volumes, r.VolumesNamed = []string{}, r.Persistent() && m.throwaway == "" && !m.Traits.StopLosesLayer
	for _, mount := range s.Mounts {
		if mount.Kind == engine.Volume && mount.Source == "" && !mount.ReadOnly && !inGuestRoot(mount.Target) {
			r.Volumes = append(r.Volumes, mount.Target)
		}
	}
	for _, p := range m.places(r) {
		if p.declared {
			s.Mounts[slices.Index(targets(s.Mounts), p.target)].Source = p.volume
		}
	}
}

// findVolumes completes a record from before Record.Volumes with the anonymous
// volumes that its container turns out to have.
func (m *Manager) findVolumes(r *Record, c *engine.Container) {
	if r.Volumes != nil || c.Mounts == nil {
		return
	}
	asked := r.Settings.AnonymousVolumes(m.host)
	for _, mount := range c.Mounts {
		anonymous := !r.mounted(mount.Target) || slices.Contains(asked, mount.Target)
		if mount.Kind == engine.Volume && anonymous && !mount.ReadOnly && !inGuestRoot(mount.Target) {
			r.Volumes = append(r.Volumes, mount.Target)
		}
	}
	for _, target := range r.Volumes {
		if !r.mounted(target) {
			r.Mounts = append(r.Mounts, target)
		}
	}
}

func inGuestRoot(target string) bool { return strings.HasPrefix(target+"/", wire.Root+"/") }
