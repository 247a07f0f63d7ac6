package sandbox

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// A sandbox's files on the host have any owner, so the host's user may be unable
// to read, make or delete them. A helper does that work: a throwaway container
// that mounts the directories or volumes concerned, and runs nothing but the guest.

// helperImage holds no files, so it is made on the spot and nothing is pulled.
const helperImage = "hutch-helper:empty"

// helperMount is where a helper sees the nth of its mounts.
func helperMount(n int) wire.Text { return wire.Text(fmt.Sprintf("/files/%d", n)) }

// helper returns the manager of the helper with that id.
func (m *Manager) helper(id string) *Manager {
	helper := m.sibling("", throwawayPrefix+id)
	helper.isHelper = true
	return helper
}

// withHelper calls f with a connection to a new helper, which has the nth of the
// mounts at helperMount(n). If the engine cannot see one of them, the error is
// engine.ErrNoSource.
func (m *Manager) withHelper(ctx context.Context, id string, mounts []engine.Mount, f func(*link.Link) error) error {
	return m.helper(id).help(ctx, mounts, f, func() (*Record, error) {
		image, err := m.makeHelperImage(ctx)
		if err != nil {
			return nil, err
		}
		return &Record{Layer: helperImage, Image: *image, Settings: spec.Settings{Image: helperImage}}, nil
	})
}

// withImageHelper is withHelper for a helper that has the files of the image that r's
// container runs. None of the image's programs is started.
func (m *Manager) withImageHelper(ctx context.Context, r *Record, mounts []engine.Mount, f func(*link.Link) error) error {
	return m.helper(newID()).help(ctx, mounts, f, func() (*Record, error) {
		image := r.Image
		image.User, image.Entrypoint = "", nil
		s := spec.Settings{Image: r.Settings.Image, Runtime: r.Settings.Runtime}
		if platform := r.Settings.Platform(m.host); platform != "" {
			s.ExtraArgs = []string{"--platform=" + platform}
		}
		return &Record{Layer: cmp.Or(r.Layer, image.ID), Image: image, Settings: s}, nil
	})
}

// help runs the helper that m manages. describe gives its image as a Layer, which is
// never looked for in a registry.
func (m *Manager) help(ctx context.Context, mounts []engine.Mount, f func(*link.Link) error, describe func() (*Record, error)) error {
	facts, err := m.Engine.Facts(ctx)
	if err != nil {
		return err
	}
	for n, mount := range mounts {
		mount.Target = string(helperMount(n))
		if facts.SELinux && mount.Kind == engine.Bind {
			mount.Options = []string{"z"}
		}
		m.helperMounts = append(m.helperMounts, mount)
	}
	conn, err := m.startHelper(ctx, describe)
	if errors.Is(err, engine.ErrNotFound) {
		conn, err = m.startHelper(ctx, describe) // a collection has just taken the image
	}
	if err != nil {
		m.forgetThrowaway()
		return err
	}
	// Removing the helper ends its work, so nothing is written after this returns.
	defer m.discard(ctx, &Record{})
	defer conn.Link.Close()
	return f(conn.Link)
}

func (m *Manager) startHelper(ctx context.Context, describe func() (*Record, error)) (*Conn, error) {
	r, err := describe()
	if err != nil {
		return nil, err
	}
	s := &r.Settings
	// A helper starts no program, so no-new-privileges would guard nothing, and some engines cannot run with it.
	s.Network, s.Layout, s.SnapCompat = "none", spec.LayoutImage, new(true)
	s.ExtraArgs = append(s.ExtraArgs, "--cap-add=FSETID", "--cap-add=SETFCAP") // to keep setgid bits and file capabilities
	return m.create(ctx, m.containerName(), r, nil)
}

// makeHelperImage takes a lock, because a second import would leave the first
// one's image behind with no name.
func (m *Manager) makeHelperImage(ctx context.Context) (*engine.Image, error) {
	layers, err := m.layers()
	if err != nil {
		return nil, err
	}
	ctx, unlock, err := diskStore{lock: m.lockPathOf("helper-image")}.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	image, err := layers.Image(ctx, helperImage)
	if !errors.Is(err, engine.ErrNotFound) {
		return image, err
	}
	if err := layers.Import(ctx, helperImage, emptyArchive()); err != nil {
		return nil, err
	}
	return layers.Image(ctx, helperImage)
}

func binds(dirs []string, readOnly bool) (mounts []engine.Mount) {
	for _, dir := range dirs {
		mounts = append(mounts, engine.Mount{Kind: engine.Bind, Source: dir, ReadOnly: readOnly})
	}
	return mounts
}

// removeTrees deletes directories on the host, whoever owns what is in them.
func (m *Manager) removeTrees(ctx context.Context, dirs ...string) error {
	if err := m.diskStep("delete a tree"); err != nil {
		return err
	}
	var stubborn []string
	for _, dir := range dirs {
		if info, err := os.Lstat(dir); err == nil && info.IsDir() && errors.Is(tree.Empty(dir, nil), fs.ErrPermission) {
			stubborn = append(stubborn, dir)
		}
	}
	if stubborn != nil {
		err := m.withHelper(ctx, newID(), binds(stubborn, false), func(l *link.Link) error {
			for n := range stubborn {
				req := wire.Request{Op: wire.OpUnpack, Path: helperMount(n), To: ".", System: true, Clear: true}
				if _, err := l.Upload(ctx, req, link.CopyFrom(emptyArchive())); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("cannot delete the files that other users own in %s: %w; delete it with sudo", strings.Join(stubborn, " and "), err)
		}
	}
	for _, dir := range dirs {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}

func emptyArchive() *bytes.Buffer {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: ".", Mode: 0o755})
	w.Close()
	return &b
}
