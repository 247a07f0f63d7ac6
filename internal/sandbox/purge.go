package sandbox

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// purge deletes a sandbox's persistent files, wherever they are, with what has
// been set aside from it. In persistDir it touches only what hutch has put there.
func (m *Manager) purge(ctx context.Context, persistDir string) error {
	list, err := m.loadVolumeList()
	if err != nil {
		return err
	}
	// Another machine may have made the two usual volumes, and then they are not listed.
	var dirs []string
	for _, name := range persistentNames {
		list.Volumes[m.volumePrefix("")+"-"+name] = ""
		dirs = append(dirs, filepath.Join(persistDir, name))
	}
	if err := m.removeVolumes(ctx, slices.Sorted(maps.Keys(list.Volumes))); err != nil {
		return err
	}
	if err := cmp.Or(m.removeTrees(ctx, dirs...), m.purgeAside(ctx)); err != nil {
		return err
	}
	os.Remove(persistDir)
	os.Remove(m.volumesMarker())
	os.Remove(m.volumeListPath())
	return nil
}
