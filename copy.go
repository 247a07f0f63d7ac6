package hutch

import (
	"bufio"
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// CopyIn copies a file or a tree from the host, as cp -r would: into dst if
// that is a directory or ends in a slash, and otherwise as dst. A src that ends
// in "/." stands for what is in it. Parents are made, directories merge, and
// modes, times and links are kept. [Config.Progress] hears how far it is.
func (s *Sandbox) CopyIn(ctx context.Context, src, dst string) error {
	if err := checkPaths("copy", src, dst); err != nil {
		return err
	}
	if _, err := os.Stat(src); err != nil {
		return err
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
		return send(true)
	}
	return err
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
	if s.handle().Config().Progress != nil {
		if info, err := s.Stat(ctx, src); err == nil && !info.IsDir() {
			total = info.Size()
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
