package tree

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"os"
	"slices"
	"syscall"
)

// An extent is a run of data in a file. What lies between extents is a hole.
type extent struct{ offset, length int64 }

func (x extent) end() int64 { return x.offset + x.length }

// extents yields the data among the first size bytes of f, and moves f's offset.
// All of a file is data unless it is sparse and the system can say where.
func extents(f *os.File, size int64, sparse bool) iter.Seq[extent] {
	return func(yield func(extent) bool) {
		for at := int64(0); at < size; {
			x := extent{at, size - at}
			if sparse {
				start, err := f.Seek(at, seekData)
				if errors.Is(err, syscall.ENXIO) || start >= size {
					return
				}
				if end, endErr := f.Seek(start, seekHole); err == nil && endErr == nil && at <= start && start < end {
					x = extent{start, min(end, size) - start}
				}
			}
			if at = x.end(); !yield(x) {
				return
			}
		}
	}
}

// copyContent fills dst, which is empty, from a regular file.
func (t *task) copyContent(dst *os.File, src *source) error {
	if src.size == 0 {
		return nil
	}
	if !t.cannotClone.Load() {
		err := clone(dst, src.file)
		if err == nil {
			return t.advance(src.size)
		}
		// Any other error may be about this file alone.
		if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.ENOTTY) {
			t.cannotClone.Store(true)
		}
	}
	return copyExtents(dst, src.file, src.size, src.node.sparse, t.advance)
}

// copyExtents writes the data of src at the same offsets in dst. Both files are
// at their start. On Linux the data stays in the kernel, through copy_file_range.
func copyExtents(dst, src *os.File, size int64, sparse bool, advance func(int64) error) error {
	const piece = 4 << 20 // small enough to stop promptly
	var at int64
	for x := range extents(src, size, sparse) {
		if sparse {
			_, srcErr := src.Seek(x.offset, io.SeekStart)
			_, dstErr := dst.Seek(x.offset, io.SeekStart)
			if err := errors.Join(srcErr, dstErr); err != nil {
				return err
			}
		}
		for done := x.offset; done < x.end(); at = done {
			n, err := io.CopyN(dst, src, min(piece, x.end()-done))
			if err == io.EOF {
				return errShrank
			} else if err != nil {
				return err
			}
			done += n
			if err := advance(done - at); err != nil {
				return err
			}
		}
	}
	if at < size && shrank(src, size) {
		return errShrank
	}
	return endWithHole(dst, at, size, advance)
}

// shrank tells a file that has been cut short from one that ends in a hole.
func shrank(f *os.File, size int64) bool {
	info, err := f.Stat()
	return err == nil && info.Size() < size
}

// endWithHole extends a file whose data ends at the offset at.
func endWithHole(f *os.File, at, size int64, advance func(int64) error) error {
	if at == size {
		return nil
	}
	if err := f.Truncate(size); err != nil {
		return err
	}
	return advance(size - at)
}

// pump passes the extents of a file to write, a piece at a time, from read. It
// returns the offset at which the data ends.
func (t *task) pump(data []extent, buf []byte, read, write func(p []byte, offset int64) error) (at int64, err error) {
	for _, x := range data {
		for offset := x.offset; offset < x.end(); at = offset {
			p := buf[:min(int64(len(buf)), x.end()-offset)]
			if err := read(p, offset); err != nil {
				return at, err
			}
			if err := write(p, offset); err != nil {
				return at, err
			}
			offset += int64(len(p))
			if err := t.advance(offset - at); err != nil {
				return at, err
			}
		}
	}
	return at, nil
}

var zeros [4096]byte

// writeData writes p to a new file, and leaves a hole for each block of zeros.
// That brings back the small holes for which an archive's map had no room.
func writeData(f *os.File, p []byte, offset int64) error {
	start, end := 0, 0
	flush := func() error {
		_, err := f.WriteAt(p[start:end], offset+int64(start))
		return err
	}
	for block := range slices.Chunk(p, len(zeros)) {
		if bytes.Equal(block, zeros[:len(block)]) {
			if err := flush(); err != nil {
				return err
			}
			start = end + len(block)
		}
		end += len(block)
	}
	return flush()
}
