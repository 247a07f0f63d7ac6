package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
)

// An engine cannot rename a volume. So a restore fills new volumes, whose names
// have a new generation in them, and the record then moves to that generation.

func (m *Manager) volumePrefix(generation string) string {
	return strings.TrimSuffix("hutch-"+m.Identity.ID()+"-"+generation, "-")
}

// volumesMarker is a file that outlives the record, and says that the sandbox's
// /root and /workspace are in named volumes.
func (m *Manager) volumesMarker() string { return m.enginePath(m.Identity.ID(), "volumes") }

func (m *Manager) usesVolumes() bool { return exists(m.volumesMarker()) }

const volumeListVersion = 1

// A volumeList has the named volumes that hutch has made for a sandbox. It
// outlives the record, so that the next sandbox of the name finds its files and a
// purge finds them all. A name is listed before its volume is made.
type volumeList struct {
	Version int `json:"version"`
	// Generation is that of the volumes that hold the sandbox's files now.
	Generation string `json:"generation,omitzero"`
	// Volumes maps each name to its generation.
	Volumes map[string]string `json:"volumes"`
}

func (m *Manager) volumeListPath() string { return m.enginePath(m.Identity.ID(), "volume-list") }

func (m *Manager) loadVolumeList() (*volumeList, error) {
	list := &volumeList{Version: volumeListVersion, Volumes: map[string]string{}}
	err := readStored(m.volumeListPath(), volumeListVersion, list)
	if !errors.Is(err, fs.ErrNotExist) {
		return list, err
	}
	if m.usesVolumes() { // since before there were lists
		for _, name := range persistentNames {
			list.Volumes[m.volumePrefix("")+"-"+name] = ""
		}
	}
	return list, nil
}

// changeVolumeList saves what change makes of the list, if that is anything new.
func (m *Manager) changeVolumeList(change func(*volumeList) error) error {
	list, err := m.loadVolumeList()
	if err != nil {
		return err
	}
	before, _ := json.Marshal(list)
	changeErr := change(list)
	switch after, _ := json.Marshal(list); {
	case bytes.Equal(before, after):
	case len(list.Volumes) > 0:
		err = m.writeFile(m.volumeListPath(), after)
	default:
		// No volume is left, as when a fork is undone, so the name is free again.
		os.Remove(m.volumesMarker())
		os.Remove(m.volumeListPath())
	}
	return cmp.Or(changeErr, err)
}

// of returns the names of one generation, in order.
func (l *volumeList) of(generation string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.Volumes)), func(name string) bool { return l.Volumes[name] != generation })
}

// listVolumes adds r's volumes to the list, and returns those that are new to it.
func (m *Manager) listVolumes(r *Record) (added []string, err error) {
	if !r.Persistent() || m.Traits.SharedNames { // another machine's volumes would look new
		return nil, nil
	}
	err = m.changeVolumeList(func(list *volumeList) error {
		for _, p := range m.places(r) {
			if _, listed := list.Volumes[p.volume]; p.volume != "" && !listed {
				list.Volumes[p.volume] = r.Generation
				added = append(added, p.volume)
			}
		}
		return nil
	})
	return added, err
}

// removeVolumes deletes volumes, and takes them off the list.
func (m *Manager) removeVolumes(ctx context.Context, names []string) error {
	return m.changeVolumeList(func(list *volumeList) error {
		for _, name := range names {
			if err := m.Engine.RemoveVolume(ctx, name); err != nil {
				return err
			}
			delete(list.Volumes, name)
		}
		return nil
	})
}
