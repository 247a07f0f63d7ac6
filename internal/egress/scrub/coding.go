package scrub

import (
	"bufio"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"io"
	"sync"
)

// Readable reports whether [Set.Copy] knows a content coding, in lower case.
func Readable(coding string) bool {
	return coding == "" || coding == "identity" || coding == "gzip" || coding == "x-gzip" || coding == "deflate"
}

// Copy copies a body in a [Readable] coding from src to dst, in the same
// coding, with its secrets replaced. It passes data on as it arrives, and its
// memory does not depend on the body's size.
func (s *Set) Copy(dst io.Writer, src io.Reader, coding string, buf []byte) (replaced bool, err error) {
	if coding == "" || coding == "identity" {
		return s.copyPlain(dst, src, buf)
	}
	in := bufio.NewReader(src)
	if _, err := in.Peek(1); err == io.EOF {
		return false, nil
	} else if err != nil {
		return false, err
	}
	plain, encoders, err := decode(in, coding)
	if err != nil {
		return false, err
	}
	enc := encoders.Get().(*encoder)
	enc.reset(dst)
	defer func() {
		enc.reset(nil)
		encoders.Put(enc)
	}()
	if replaced, err = s.copyPlain(enc, plain, buf); err != nil {
		return replaced, err // With no trailer, a body that was cut short cannot look whole.
	}
	return replaced, enc.Close()
}

func (s *Set) copyPlain(dst io.Writer, src io.Reader, buf []byte) (replaced bool, err error) {
	w := s.Writer(dst)
	if _, err = io.CopyBuffer(w, struct{ io.Reader }{src}, buf); err == nil {
		err = w.Close()
	}
	return w.Replaced(), err
}

// decode returns a body's content, and the pool of encoders for its format.
func decode(in *bufio.Reader, coding string) (io.Reader, *sync.Pool, error) {
	if coding != "deflate" {
		return &members{in: in}, &gzipEncoders, nil
	}
	// "deflate" means zlib, but some servers leave its wrapper out.
	if b, _ := in.Peek(2); len(b) < 2 || b[0]&0x0f != 8 || binary.BigEndian.Uint16(b)%31 != 0 {
		return toEnd{flate.NewReader(in), in}, &flateEncoders, nil
	}
	r, err := zlib.NewReader(in)
	return toEnd{r, in}, &zlibEncoders, err
}

// toEnd reads a decompressor, and then requires that nothing follows.
type toEnd struct {
	io.Reader
	in *bufio.Reader
}

func (t toEnd) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	if err != io.EOF {
		return n, err
	} else if n > 0 {
		return n, nil
	}
	if _, err = t.in.Peek(1); err == nil {
		err = zlib.ErrHeader
	}
	return 0, err
}

// members reads a series of gzip members. gzip.Reader can do so itself, but holds
// back the end of each member until the next one starts.
type members struct {
	in   *bufio.Reader
	gz   gzip.Reader
	open bool
}

func (m *members) Read(p []byte) (int, error) {
	if !m.open {
		if err := m.gz.Reset(m.in); err != nil {
			return 0, err
		}
		m.gz.Multistream(false)
		m.open = true
	}
	n, err := m.gz.Read(p)
	if err == io.EOF {
		m.open, err = false, nil
	}
	return n, err
}

// The encoders do not compress, because the client is on a local link. They are
// pooled, because each takes most of a megabyte even so.
var (
	gzipEncoders  = sync.Pool{New: func() any { return newEncoder(gzip.NewWriterLevel(nil, gzip.NoCompression)) }}
	zlibEncoders  = sync.Pool{New: func() any { return newEncoder(zlib.NewWriterLevel(nil, zlib.NoCompression)) }}
	flateEncoders = sync.Pool{New: func() any { return newEncoder(flate.NewWriter(nil, flate.NoCompression)) }}
)

// A compressor is a writer of package gzip, zlib or flate.
type compressor interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

// An encoder passes each write on at once, so that a stream of events is not
// held up.
type encoder struct {
	format compressor
	out    *bufio.Writer // joins a block's header, data and end into one write
}

// newEncoder ignores its error, which would be for a level that does not exist.
func newEncoder(format compressor, _ error) *encoder {
	return &encoder{format, bufio.NewWriterSize(nil, 64<<10)}
}

func (e *encoder) reset(dst io.Writer) {
	e.out.Reset(dst)
	e.format.Reset(e.out)
}

func (e *encoder) Write(p []byte) (int, error) {
	n, err := e.format.Write(p)
	return n, cmp.Or(err, e.format.Flush(), e.out.Flush())
}

func (e *encoder) Close() error { return cmp.Or(e.format.Close(), e.out.Flush()) }
