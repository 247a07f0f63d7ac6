package memengine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A mounted is a mount of a running container.
type mounted struct {
	target, source string
	// info finds the source again after it is renamed, as a real mount would.
	info fs.FileInfo
}

// makeVolumes gives a container the volumes that it mounts or its image declares,
// and starts each new one with the image's files.
func (w *World) makeVolumes(k *container, from *image) error {
	for _, target := range from.Volumes {
		if !slices.ContainsFunc(k.Mounts, func(m engine.Mount) bool { return m.Target == target }) {
			k.Mounts = append(k.Mounts, engine.Mount{Kind: engine.Volume, Target: target})
		}
	}
	for i, m := range k.Mounts {
		if m.Kind != engine.Volume || w.volumes[m.Source] != "" {
			continue
		}
		dir := w.newDir()
		if m.Source == "" {
			k.Mounts[i].Source = "anonymous-" + filepath.Base(dir)
			k.anonymous = append(k.anonymous, k.Mounts[i].Source)
		}
		w.volumes[k.Mounts[i].Source] = dir
		if err := os.CopyFS(dir, os.DirFS(filepath.Join(from.dir, m.Target))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// mount finds the source of each mount as a container starts. A tmpfs starts empty.
func (w *World) mount(k *container) error {
	k.mounted = nil
	for _, m := range k.Mounts {
		source := m.Source
		if m.Kind == engine.Tmpfs {
			source = w.newDir()
		} else if m.Kind == engine.Volume {
			source = w.volumes[m.Source]
		}
		info, err := os.Stat(source)
		if err != nil || m.Kind == engine.Bind && w.Remote {
			return fmt.Errorf("%w: %s", engine.ErrNoSource, source)
		}
		k.mounted = append(k.mounted, mounted{m.Target, source, info})
	}
	return nil
}

// HostPath returns where a path in a running container is, or "" once that has gone.
func (w *World) HostPath(id string, name wire.Text) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	k := w.find(id)
	if k == nil {
		return ""
	}
	target, dir := "", k.layer
	for _, m := range k.mounted {
		if strings.HasPrefix(string(name)+"/", m.target+"/") && len(m.target) > len(target) {
			target, dir = m.target, m.currentSource()
		}
	}
	return dir + strings.TrimPrefix(string(name), target)
}

func (m mounted) currentSource() string {
	renamed, _ := filepath.Glob(strings.TrimSuffix(m.source, filepath.Ext(m.source)) + "*")
	for _, path := range append([]string{m.source}, renamed...) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, m.info) {
			return path
		}
	}
	return m.source + ".deleted"
}

func writeFile(path string, content io.Reader) error {
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}
