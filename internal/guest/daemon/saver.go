//go:build linux

package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

const (
	// savedDir is on disk, where output does not count against the memory limit.
	savedDir = wire.VarDir + "/output"
	// maxSaved bounds one file, and also all the earlier ones together.
	maxSaved = 256 << 20
)

// A saver keeps a command's output in a file, once there is enough of it.
type saver struct {
	over   int64
	user   proc.User
	notify func(string)

	size  int64
	start []byte
	file  *os.File
	err   error
}

func (s *saver) write(p []byte) {
	if s.err != nil {
		return
	}
	if s.size += int64(len(p)); s.size <= s.over {
		s.start = append(s.start, p...)
		return
	}
	if s.file == nil {
		pruneSaved()
		name := fmt.Sprintf("%s/%s-%s.log", savedDir, time.Now().UTC().Format("20060102-150405"), newID())
		s.file, s.err = createFor(s.user, name, string(s.start))
		s.start = nil
	}
	if s.err == nil {
		_, s.err = s.file.Write(p)
	}
	if s.err == nil && s.size >= maxSaved {
		s.err = fmt.Errorf("the limit is %d MiB", maxSaved>>20)
	}
}

func (s *saver) close() (path string) {
	if s.err != nil {
		s.notify(fmt.Sprintf("not all of the output was saved: %v", s.err))
	}
	if s.file == nil {
		return ""
	}
	s.file.Close()
	return s.file.Name()
}

// pruneSaved deletes the oldest files, down to the bound.
func pruneSaved() {
	os.MkdirAll(savedDir, 0o755)
	entries, _ := os.ReadDir(savedDir)
	var total int64
	for _, entry := range slices.Backward(entries) {
		if info, err := entry.Info(); err == nil {
			if total += info.Size(); total > maxSaved {
				os.Remove(filepath.Join(savedDir, entry.Name()))
			}
		}
	}
}
