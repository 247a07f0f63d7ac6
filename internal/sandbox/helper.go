package sandbox

import (
	"archive/tar"
	"bytes"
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
func (m *Manager) helper(id string) *Manager { return m.sibling("", throwawayPrefix+id) }

// withHelper calls f with a connection to a new helper, which has the nth of the
// mounts at helperMount(n). If the engine cannot see one of them, the error is
// engine.ErrNoSource.
func (m *Manager) withHelper(ctx context.Context, id string, mounts []engine.Mount, f func(*link.Link) error) error {
	facts, err := m.Engine.Facts(ctx)
	if err != nil {
		return err
	}
	helper := m.helper(id)
	for n, mount := range mounts {
		mount.Target = string(helperMount(n))
		if facts.SELinux && mount.Kind == engine.Bind {
			mount.Options = []string{"z"}
		}
		helper.helperMounts = append(helper.helperMounts, mount)
	}
	conn, err := helper.startHelper(ctx, facts)
	if errors.Is(err, engine.ErrNotFound) {
		conn, err = helper.startHelper(ctx, facts) // a collection has just taken the image
	}
	if err != nil {
		helper.forgetThrowaway()
		return err
	}
	// Removing the helper ends its work, so nothing is written after this returns.
	defer helper.discard(ctx, &Record{})
	defer conn.Link.Close()
	return f(conn.Link)
}

func (m *Manager) startHelper(ctx context.Context, facts engine.Facts) (*Conn, error) {
	image, err := m.makeHelperImage(ctx)
	if err != nil {
		return nil, err
	}
	// As a layer, the image is never looked for in a registry.
	r := &Record{Layer: helperImage, Image: *image, Settings: spec.Settings{
		Image: helperImage, Network: "none", SnapCompat: new(facts.Snap),
		ExtraArgs: []string{"--cap-add=FSETID", "--cap-add=SETFCAP"}, // to keep setgid bits and file capabilities
	}}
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
