//go:build linux

package native

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/go-archive"
	"github.com/moby/go-archive/compression"
	"github.com/opencontainers/go-digest"

	"github.com/hutch-sandbox/hutch/internal/guest/monitor"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// A layer's id is the digest of its archive if it came from one, and otherwise random.
// Its files never change.
type layerRecord struct {
	Size int64 // of the files' contents
}

func (s store) layerFiles(id string) string { return s.path("layers", id, monitor.FilesDir) }

func (s store) layerFile(id string) string { return s.path("layers", id, "layer.json") }

func (s store) layerDirs(ids []string) (dirs []string) {
	for _, id := range ids {
		dirs = append(dirs, s.layerFiles(id))
	}
	return dirs
}

// holdLayer keeps a layer from being collected until the file is closed. If there is no
// such layer, one of the processes that want it calls fill, with a path to make.
func (e *Engine) holdLayer(ctx context.Context, id string, fill func(dir string) (layerRecord, error)) (held *os.File, err error) {
	dir := e.path("layers", id)
	err = poll(ctx, func() (bool, error) {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return false, err
		}
		how := syscall.LOCK_SH
		if !exists(e.layerFile(id)) {
			how = syscall.LOCK_EX
		}
		if held, err = tryLockDir(dir, how); held == nil {
			return false, unlessMissing(err)
		}
		if how == syscall.LOCK_SH && exists(e.layerFile(id)) {
			return true, nil
		}
		// Changing a lock's kind lets a collector in. So nobody collects until it is shared.
		if how == syscall.LOCK_EX {
			if err = e.fillLayer(ctx, id, fill); err == nil {
				err = e.share(ctx, held)
				if err == nil {
					return true, nil
				}
			}
		}
		held.Close()
		return false, err
	})
	return held, err
}

func (e *Engine) share(ctx context.Context, held *os.File) error {
	lock, err := e.lock(ctx, syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer lock.Close()
	return syscall.Flock(int(held.Fd()), syscall.LOCK_SH)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (e *Engine) fillLayer(ctx context.Context, id string, fill func(dir string) (layerRecord, error)) error {
	if exists(e.layerFile(id)) {
		return nil
	}
	// A process that was killed may have left some of the files.
	if err := e.removeAll(ctx, e.layerFiles(id)); err != nil {
		return err
	}
	record, err := fill(e.layerFiles(id))
	if err == nil {
		err = writeJSON(e.layerFile(id), record)
	}
	if err != nil {
		e.removeAll(context.WithoutCancel(ctx), e.path("layers", id))
	}
	return err
}

// unpack makes dir from a layer's archive, which may be compressed. If want is set, it
// is the digest that the uncompressed archive must have.
func (e *Engine) unpack(ctx context.Context, blob io.Reader, want digest.Digest, dir string) (record layerRecord, err error) {
	plain, err := compression.DecompressStream(blob)
	if err != nil {
		return record, err
	}
	defer plain.Close()
	if err := cmp.Or(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return record, err
	}
	hash := digest.SHA256.Digester()
	source := io.TeeReader(readerUntil{ctx, plain}, hash.Hash())
	t := newTamer(e.overlayXattr("opaque"))
	if err := t.unpack(source, dir); err != nil {
		return record, err
	}
	// A registry's client checks its own digest at the end of the blob.
	if _, err := io.Copy(io.Discard, source); err != nil {
		return record, err
	} else if want != "" && hash.Digest() != want {
		return record, fmt.Errorf("its digest is %s, and not the %s that the image names, so it is damaged or was tampered with", hash.Digest(), want)
	}
	if len(t.withheld) > 0 {
		finish := &monitor.Finish{Dir: dir}
		for _, name := range slices.Sorted(maps.Keys(t.withheld)) {
			finish.Files = append(finish.Files, t.withheld[name])
		}
		if err := e.chore(ctx, monitor.Chore{Finish: finish}, nil); err != nil {
			return record, err
		}
	}
	// A loss of power must not leave a layer that looks whole and is not.
	return layerRecord{Size: t.size}, home.Flush(dir)
}

// userXattr says that overlays are mounted in a user namespace.
func (m machine) userXattr() bool { return m.rootless() || m.nested }

func (m machine) overlayXattr(name string) string {
	if m.userXattr() {
		return "user.overlay." + name
	}
	return "trusted.overlay." + name
}

type readerUntil struct {
	ctx context.Context
	r   io.Reader
}

func (r readerUntil) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.r.Read(p)
}

// A tamer turns a layer's archive into one that any user can unpack. It withholds the
// owners, modes and attributes that would stand in the way, for a chore to set afterwards.
type tamer struct {
	opaque   string // the attribute by which a directory hides those below
	withheld map[string]monitor.Attributes
	dirs     map[string]bool
	size     int64
}

func newTamer(opaque string) *tamer {
	return &tamer{opaque: opaque, withheld: map[string]monitor.Attributes{}, dirs: map[string]bool{}}
}

func (t *tamer) unpack(layer io.Reader, dir string) error {
	r, w := io.Pipe()
	tamed := make(chan error, 1)
	go func() {
		err := t.rewrite(tar.NewReader(layer), tar.NewWriter(w))
		w.CloseWithError(err)
		tamed <- err
	}()
	// A device in a layer would be of no use, since layers are mounted with nodev.
	err := archive.Unpack(r, dir, &archive.TarOptions{
		WhiteoutFormat: archive.OverlayWhiteoutFormat, InUserNS: true, ChownOpts: &archive.ChownOpts{UID: os.Geteuid(), GID: os.Getegid()},
	})
	r.CloseWithError(err)
	return cmp.Or(err, <-tamed)
}

func (t *tamer) rewrite(r *tar.Reader, w *tar.Writer) error {
	buf := make([]byte, 128<<10)
	for {
		h, err := r.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if h = t.tame(h); h == nil {
			continue
		}
		if err := w.WriteHeader(h); err != nil {
			return fmt.Errorf("%q: %w", h.Name, err)
		}
		if h.Typeflag == tar.TypeReg {
			n, err := io.CopyBuffer(w, r, buf)
			if t.size += n; cmp.Or(err, w.Flush()) != nil {
				return cmp.Or(err, w.Flush())
			}
		}
	}
}

// tame returns the header to unpack in place of h, or nil.
func (t *tamer) tame(h *tar.Header) *tar.Header {
	name := path.Clean(strings.TrimLeft(h.Name, "/"))
	if name == "." || h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	plain := &tar.Header{Typeflag: h.Typeflag, Name: name, Linkname: h.Linkname, Mode: h.Mode&0o777 | 0o600, ModTime: h.ModTime, Format: tar.FormatPAX}
	if path.Base(name) == archive.WhiteoutOpaqueDir {
		dir := path.Dir(name)
		a, listed := t.withheld[dir]
		if !listed {
			a = monitor.Attributes{Name: []byte(dir), Mode: -1, Xattrs: map[string][]byte{}}
		}
		a.Xattrs[t.opaque] = []byte("y")
		if t.withheld[dir] = a; t.dirs[dir] {
			return nil
		}
		t.dirs[dir] = true
		plain.Typeflag, plain.Name, plain.Linkname, plain.Mode = tar.TypeDir, dir, "", 0o755
		return plain
	}
	a := monitor.Attributes{Name: []byte(name), Mode: int(h.Mode & 0o7777), UID: h.Uid, GID: h.Gid, Xattrs: map[string][]byte{}}
	for key, value := range h.PAXRecords {
		// With an overlay's own marks, an archive could make one file show another's content.
		if key, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok && !strings.Contains(key, ".overlay.") && key != "security.selinux" {
			a.Xattrs[key] = []byte(value)
		}
	}
	switch h.Typeflag {
	case tar.TypeDir:
		plain.Mode, t.dirs[name] = plain.Mode|0o700, true
		if mark, ok := t.withheld[name].Xattrs[t.opaque]; ok {
			a.Xattrs[t.opaque] = mark
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		plain.Typeflag, plain.Size = tar.TypeReg, h.Size
	}
	if delete(t.withheld, name); a.UID != 0 || a.GID != 0 || int64(a.Mode) != plain.Mode || len(a.Xattrs) > 0 {
		t.withheld[name] = a
	}
	return plain
}
