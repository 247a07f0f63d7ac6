package sandbox

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
)

// An Archive is a tar file on the host that holds one of a sandbox's own
// mounts. The host stores it and never unpacks it.
type Archive struct {
	Target string `json:"target"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

func (a Archive) path(dir string) string { return filepath.Join(dir, path.Base(a.Target)+".tar") }

// inner lists the other mounts under target, which belong to the user.
func (r *Record) inner(target string) (paths []wire.Text) {
	for _, mount := range r.Mounts {
		if rel, ok := strings.CutPrefix(mount, target+"/"); ok {
			paths = append(paths, wire.Text(rel))
		}
	}
	return paths
}

// packAll saves each of a sandbox's own mounts in dir.
func packAll(ctx context.Context, l *link.Link, r *Record, dir string) (archives []Archive, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for _, target := range r.Own {
		a, hash := Archive{Target: target}, sha256.New()
		f, err := os.OpenFile(a.path(dir), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, err
		}
		req := wire.Request{Op: wire.OpPack, Path: wire.Text(target), System: true, Skip: r.inner(target)}
		err = l.Do(ctx, req, func(s *wire.Stream) (err error) {
			a.Size, err = s.Pipe().WriteTo(io.MultiWriter(f, hash))
			return err
		})
		if err := cmp.Or(err, f.Close()); err != nil {
			return nil, err
		}
		a.SHA256 = fmt.Sprintf("%x", hash.Sum(nil))
		archives = append(archives, a)
	}
	return archives, nil
}

// unpackAll puts archives back, in place of what is there if clear is set. It
// never writes into a mount of the user's, and returns the archives that have
// files for one.
func unpackAll(ctx context.Context, conn *Conn, dir string, archives []Archive, clear bool) (covered []Archive, err error) {
	r := conn.Record
	for _, a := range archives {
		own, skip := slices.Contains(r.Own, a.Target), r.inner(a.Target)
		if !own && r.mounted(a.Target) {
			if a.holds(dir, func(*tar.Header) bool { return true }) {
				covered = append(covered, a)
			}
			continue
		}
		if skip != nil && a.holds(dir, func(h *tar.Header) bool { return skipped(h, skip) }) {
			covered = append(covered, a)
		}
		req := wire.Request{Op: wire.OpUnpack, Path: wire.Text(a.Target + "/"), To: ".", System: true, Clear: clear && own, Skip: skip}
		if err := conn.Link.Upload(ctx, req, func(w io.Writer) error { return a.copyTo(w, dir) }); err != nil {
			return nil, fmt.Errorf("cannot fill %s: %w", a.Target, err)
		}
	}
	return covered, nil
}

func skipped(h *tar.Header, skip []wire.Text) bool {
	return slices.ContainsFunc(skip, func(mount wire.Text) bool {
		return h.Name == string(mount) && h.Typeflag != tar.TypeDir || strings.HasPrefix(h.Name, string(mount)+"/")
	})
}

func (a Archive) copyTo(w io.Writer, dir string) error {
	f, err := os.Open(a.path(dir))
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

func (a Archive) saveAs(file, dir string) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(a.copyTo(f, dir), f.Close())
}

// holds reports whether an entry below the top directory matches, or may.
func (a Archive) holds(dir string, match func(*tar.Header) bool) bool {
	f, err := os.Open(a.path(dir))
	if err != nil {
		return true
	}
	defer f.Close()
	for r := tar.NewReader(f); ; {
		h, err := r.Next()
		if err != nil {
			return err != io.EOF
		}
		if h.Name = path.Clean(h.Name); h.Name != "." && match(h) {
			return true
		}
	}
}

// overlaps reports whether unpacking a would replace a file that the archive of
// the same mount in otherDir holds.
func (a Archive) overlaps(dir, otherDir string) bool {
	files := map[string]bool{}
	return a.holds(dir, func(h *tar.Header) bool {
		files[h.Name] = h.Typeflag != tar.TypeDir
		return false
	}) || a.holds(otherDir, func(h *tar.Header) bool { return files[h.Name] })
}

func (a Archive) verify(dir string) error {
	hash := sha256.New()
	if err := a.copyTo(hash, dir); err != nil {
		return err
	}
	if fmt.Sprintf("%x", hash.Sum(nil)) != a.SHA256 {
		return fmt.Errorf("%s has changed since it was written", a.path(dir))
	}
	return nil
}
