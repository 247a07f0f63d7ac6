package sandbox

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// purge deletes a sandbox's persistent files, wherever they are. In persistDir
// it touches only the two directories that hutch mounts.
func (m *Manager) purge(ctx context.Context, persistDir string) error {
	for _, name := range persistentDirs {
		if err := m.Engine.RemoveVolume(ctx, m.volumePrefix()+"-"+name); err != nil {
			return err
		}
		dir := filepath.Join(persistDir, name)
		err := os.RemoveAll(dir)
		if errors.Is(err, fs.ErrPermission) && tree.Empty(dir, nil) != nil {
			if err := m.emptyAsRoot(ctx, dir); err != nil {
				return fmt.Errorf("cannot delete the files that root owns in %s: %w; delete it with sudo", dir, err)
			}
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	os.Remove(persistDir)
	os.Remove(m.volumesMarker())
	return nil
}

// emptyAsRoot has a throwaway sandbox empty dir. Its image is made on the spot
// and holds nothing, so there is nothing to pull.
func (m *Manager) emptyAsRoot(ctx context.Context, dir string) error {
	layers, err := m.layers()
	if err != nil {
		return err
	}
	janitor := m.sibling("", newThrowawayID())
	image := "hutch-purge:" + newID()
	if err := layers.Import(ctx, image, emptyArchive()); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := detached(ctx)
		defer cancel()
		layers.RemoveImage(ctx, image)
	}()
	mount := engine.Mount{Kind: engine.Bind, Source: dir, Target: "/files"}
	conn, err := janitor.open(ctx, Want{Settings: spec.Settings{Image: image, Network: "none", Volumes: []string{runflags.FormatVolume(mount)}}})
	if err != nil {
		return err
	}
	defer conn.Link.Close()
	err = conn.Link.Upload(ctx, wire.Request{Op: wire.OpUnpack, Path: "/files", To: ".", System: true, Clear: true}, func(w io.Writer) error {
		_, err := emptyArchive().WriteTo(w)
		return err
	})
	return cmp.Or(err, janitor.discard(ctx, conn.Record))
}

func emptyArchive() *bytes.Buffer {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: ".", Mode: 0o755})
	w.Close()
	return &b
}
