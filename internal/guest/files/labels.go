//go:build linux

package files

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// Labels are the metadata that E2B keeps with a file, in extended attributes.

var attrBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func readLabels(path string) (labels map[string]string) {
	buf := attrBuffers.Get().(*[64 << 10]byte)
	defer attrBuffers.Put(buf)
	n, _ := syscall.Listxattr(path, buf[:])
	room := wire.MaxLabels
	for name := range strings.SplitSeq(string(buf[:max(n, 0)]), "\x00") {
		key, ok := strings.CutPrefix(name, wire.LabelPrefix)
		if !ok {
			continue
		}
		if n, err := syscall.Getxattr(path, name, buf[:]); err == nil && len(key)+n <= room {
			if labels == nil {
				labels = map[string]string{}
			}
			labels[key], room = string(buf[:n]), room-len(key)-n
		}
	}
	return labels
}

// writeLabels replaces all of a file's labels.
func writeLabels(path string, labels map[string]string) error {
	for key, value := range labels {
		if err := syscall.Setxattr(path, wire.LabelPrefix+key, []byte(value), 0); errors.Is(err, errors.ErrUnsupported) {
			return wire.Failure(err, fmt.Sprintf("the file system of %s cannot keep metadata; write the file elsewhere, or without metadata", path))
		} else if err != nil {
			return &fs.PathError{Op: "set the metadata of", Path: path, Err: err}
		}
	}
	for key := range readLabels(path) {
		if _, kept := labels[key]; !kept {
			syscall.Removexattr(path, wire.LabelPrefix+key)
		}
	}
	return nil
}
