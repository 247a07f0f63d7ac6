package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// The steps that a crash can fall between on the host's disk go through the
// methods here, where the crash tests can stop them.

func (m *Manager) diskStep(what string) error {
	if m.beforeDiskStep == nil {
		return nil
	}
	return m.beforeDiskStep(what)
}

// writeFile replaces a file all at once.
func (m *Manager) writeFile(path string, data []byte) error {
	if err := m.diskStep("write " + filepath.Ext(path)); err != nil {
		return err
	}
	return home.WriteFile(path, data)
}

func (m *Manager) writeJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return m.writeFile(path, data)
}

func (m *Manager) rename(from, to string) error {
	if err := m.diskStep("rename"); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// saveRecord makes r the sandbox's record. For a new container, this is the
// single step at which it becomes the sandbox.
func (m *Manager) saveRecord(ctx context.Context, container string, r *Record) error {
	if err := m.diskStep("save the record"); err != nil {
		return err
	}
	return m.store().Save(ctx, container, r)
}

// readStored reads a JSON file that has a version, of which newest is known.
func readStored(path string, newest int, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	err = json.Unmarshal(data, &head)
	if head.Version > newest {
		return fmt.Errorf("%s was written %w", path, errNewer)
	} else if err != nil || head.Version < 1 || json.Unmarshal(data, v) != nil {
		return fmt.Errorf("%s is damaged; put it back from a backup, or move it away", path)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func olderThan(path string, age time.Duration) bool {
	info, err := os.Stat(path)
	return err == nil && time.Since(info.ModTime()).Abs() > age
}

// A sparingWriter writes a file, and fails before the disk is full. A sandbox
// decides how large its archives are, and must not bring the host down with one.
type sparingWriter struct {
	file *os.File
	// space returns the free and the total bytes of the file's disk.
	space     func(*os.File) (free, total uint64)
	allowance int64 // the bytes that can be written before the disk is asked again
}

// The room that a sparingWriter leaves is a twentieth of the disk, up to this.
const maxSpareRoom = 1 << 30

func (w *sparingWriter) Write(p []byte) (int, error) {
	if w.allowance < int64(len(p)) {
		free, total := w.space(w.file)
		spare := min(total/20, maxSpareRoom)
		if free < spare+uint64(len(p)) {
			return 0, fmt.Errorf("the sandbox's files would leave under %d MiB free in %s: %w; free some room there, or delete files in the sandbox",
				spare>>20, filepath.Dir(w.file.Name()), syscall.ENOSPC)
		}
		w.allowance = int64(min(free-spare, 16<<20))
	}
	w.allowance -= int64(len(p))
	return w.file.Write(p)
}
