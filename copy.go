package hutch

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// CopyIn copies a file or a tree from the host, as cp -r would: into dst if
// that is a directory or ends in a slash, and otherwise as dst. A src that ends
// in "/." stands for what is in it. Parents are made, directories merge, and
// modes, times, links and holes are kept. One file is written onto an existing
// file as cp would write it: that file keeps its type, mode, owner and other
// names. A directory that a mount would copy into itself is refused with
// [fs.ErrInvalid]. [Config.Progress] hears how far the copy is.
func (s *Sandbox) CopyIn(ctx context.Context, src, dst string) error {
	if err := checkPaths("copy", src, dst); err != nil {
		return err
	}
	if info, err := os.Stat(src); err != nil {
		return err
	} else if info.IsDir() {
		if err := s.checkCopyIn(ctx, src, dst); err != nil {
			return err
		}
	}
	var total int64
	if s.handle().Config().Progress != nil {
		total = tree.Size(src)
	}
	req := wire.Request{Op: wire.OpUnpack, Path: wire.Text(dst), To: wire.Text(copyName(filepath.ToSlash(src)))}
	send := func(dense bool) error {
		return s.upload(ctx, req, func(w io.Writer) error {
			buffered, options := bufio.NewWriterSize(w, wire.MaxFrame), s.copyOptions(ctx, src, total)
			options.Dense = dense
			if err := tree.Pack(buffered, src, options); err != nil {
				return err
			}
			return buffered.Flush()
		})
	}
	err := send(false)
	if err != nil && strings.HasSuffix(err.Error(), sparseRefusal) {
		err = send(true)
	}
	return s.logWrite("copy", src+" to "+dst, err)
}

// sparseRefusal ends the error of a guest that is too old to take a file with holes.
const sparseRefusal = "the archive has it as a sparse file, which hutch never sends"

// CopyOut is [Sandbox.CopyIn] the other way. It writes nothing outside the
// copy's own place, whatever names and links the sandbox sends, and makes no
// device or setuid file.
func (s *Sandbox) CopyOut(ctx context.Context, src, dst string) error {
	if err := checkPaths("copy", src, dst); err != nil {
		return err
	}
	var total int64
	// If src cannot be described, the copy itself says why.
	if info, err := s.Stat(ctx, src); err == nil && !info.IsDir() {
		total = info.Size()
	} else if err == nil {
		if err := s.checkCopyOut(ctx, src, dst); err != nil {
			return err
		}
	}
	box, err := s.connect(ctx)
	if err != nil {
		return err
	}
	return box.Link.Do(ctx, wire.Request{Op: wire.OpPack, Path: wire.Text(src)}, func(stream *wire.Stream) error {
		return tree.Unpack(stream.Pipe(), dst, copyName(src), s.copyOptions(ctx, src, total))
	})
}

// copyName is what a copy of src is called inside a directory.
func copyName(src string) string {
	if name := path.Base(src); name != "/" && name != ".." && strings.TrimRight(src, "/") != "~" && !strings.HasSuffix(src, "/.") {
		return name
	}
	return "."
}

func (s *Sandbox) copyOptions(ctx context.Context, src string, total int64) tree.Options {
	var done int64
	return tree.Options{Context: ctx, Progress: func(n int64) {
		done += n
		s.handle().Progress("copying "+src, done, total)
	}}
}

// checkCopyIn refuses to copy the host's directory src to a place that a mount
// puts inside it.
func (s *Sandbox) checkCopyIn(ctx context.Context, src, dst string) error {
	mounts, err := s.bindMounts(ctx)
	if err != nil {
		return err
	}
	// Looking inside the sandbox is needed only if a mount overlaps src.
	mounts = slices.DeleteFunc(mounts, func(m Mount) bool { return !hostWithin(m.Source, src) && !hostWithin(src, m.Source) })
	if len(mounts) == 0 {
		return nil
	}
	if info, err := s.Stat(ctx, dst); err == nil && info.IsDir() || strings.HasSuffix(dst, "/") {
		dst += "/" + copyName(filepath.ToSlash(src))
	}
	place, err := s.realPath(ctx, dst)
	if err != nil {
		return err
	}
	for _, m := range mounts {
		if rest, ok := below(place, m.Target); ok && hostWithin(filepath.Join(m.Source, rest), src) {
			return intoItself(src, m)
		}
	}
	return nil
}

// checkCopyOut refuses to copy the sandbox's directory src to a place on the
// host that a mount puts inside it.
func (s *Sandbox) checkCopyOut(ctx context.Context, src, dst string) error {
	mounts, err := s.bindMounts(ctx)
	if err != nil {
		return err
	}
	if info, err := os.Stat(dst); err == nil && info.IsDir() || strings.HasSuffix(dst, "/") {
		dst += "/" + copyName(src)
	}
	for _, m := range mounts {
		if !hostWithin(dst, m.Source) {
			continue
		}
		from, err := s.realPath(ctx, src)
		if err != nil {
			return err
		}
		_, holdsMount := below(m.Target, from)
		if rest, ok := below(from, m.Target); holdsMount || ok && hostWithin(dst, filepath.Join(m.Source, rest)) {
			return intoItself(src, m)
		}
	}
	return nil
}

func intoItself(src string, m Mount) error {
	return fmt.Errorf("%s would be copied into itself, since the host's %s is mounted at %s; choose a destination outside it: %w",
		src, m.Source, m.Target, fs.ErrInvalid)
}

func (s *Sandbox) bindMounts(ctx context.Context) ([]Mount, error) {
	if _, err := s.connect(ctx); err != nil {
		return nil, err
	}
	info, err := s.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(info.Mounts, func(m Mount) bool { return m.Type != "bind" }), nil
}

// below returns the part of a clean path in the sandbox that follows dir.
func below(name, dir string) (rest string, ok bool) {
	return strings.CutPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

// hostWithin reports whether name, which need not exist, is the host's directory
// dir or is under it. It compares files and not paths, so links do not mislead it.
func hostWithin(name, dir string) bool {
	want, err := os.Stat(dir)
	if err != nil {
		return false
	}
	at, err := os.Stat(name)
	for err != nil && name != "." && name != "" {
		parent, _ := filepath.Split(strings.TrimRight(name, "/"))
		name = cmp.Or(parent, ".")
		at, err = os.Stat(name)
	}
	for err == nil && !os.SameFile(at, want) {
		name += "/.."
		child := at
		if at, err = os.Stat(name); err == nil && os.SameFile(at, child) {
			return false
		}
	}
	return err == nil
}

// realPath is where a name in the sandbox leads, whether or not anything is there.
func (s *Sandbox) realPath(ctx context.Context, name string) (string, error) {
	if !path.IsAbs(name) {
		// No request returns the session's directory, but an error has the whole path.
		absent := "/" + tree.TempName()
		_, err := s.call(ctx, wire.Request{Op: wire.OpStat, Path: wire.Text(name + absent)})
		failure, ok := errors.AsType[*wire.Error](err)
		if !ok {
			return "", cmp.Or(err, errBadReply)
		}
		name, _, _ = strings.Cut(strings.TrimPrefix(failure.Message, "stat "), absent)
	}
	resolved := "/"
	for part := range strings.SplitSeq(name, "/") {
		resolved = path.Join(resolved, part)
		reply, err := s.call(ctx, wire.Request{Op: wire.OpDescribe, Path: wire.Text(resolved)})
		if _, fromGuest := errors.AsType[*wire.Error](err); err != nil && !fromGuest {
			return "", err
		}
		if err == nil && len(reply.Entries) == 1 && path.IsAbs(string(reply.Entries[0].Target)) {
			resolved = string(reply.Entries[0].Target)
		}
	}
	return resolved, nil
}
