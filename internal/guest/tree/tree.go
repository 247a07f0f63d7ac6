// Package tree moves files and directories as tar archives, in both directions
// between the host and the guest. The first entry, named ".", is the file or
// directory itself.
package tree

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// Options vary Pack, Unpack and Copy.
type Options struct {
	// Exact keeps owners, the setuid, setgid and sticky bits, extended
	// attributes, FIFOs, and the attributes of a top directory that exists
	// already. It is for a copy that goes back into a sandbox, never for one
	// onto the host.
	Exact bool
	// Keep makes Unpack and Copy add only what the destination lacks. Whatever
	// exists there keeps its content and attributes, the top directory included.
	Keep bool
	// Skip lists relative paths to leave alone, with all that is under them.
	Skip []string
	// Progress, if set, is given the size of each piece of content. Calls never
	// overlap.
	Progress func(n int64)
	// Lost, if set, is given a sentence for each thing that an Exact copy could
	// not keep, such as an ACL on a file system that has none. It is called at
	// most eleven times, and the eleventh sentence says that there is more. Calls
	// never overlap.
	Lost func(sentence string)
	// Context, if set, stops the work between two files or two pieces of content,
	// with the context's error. It does not interrupt a Read or Write of the
	// archive, so the caller closes a stream that may block.
	Context context.Context
	// Workers is how many goroutines Copy may use, each of which can occupy a
	// thread. With 0 or 1 all the work stays on the calling goroutine, which a
	// caller that has changed its thread's user depends on.
	Workers int
}

func (o Options) copy(w io.Writer, r io.Reader, buf []byte) (int64, error) {
	if o.Progress != nil {
		r = counter{r, o.Progress}
	}
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buf)
}

type counter struct {
	io.Reader
	count func(int64)
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count(int64(n))
	return n, err
}

const bufferSize = 64 << 10

// maxName bounds a path inside a tree, and with it the depth.
const maxName = 4096

// pathError makes an error name the whole path, and not a part of it or a
// temporary file.
func pathError(op, path string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	} else if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}
