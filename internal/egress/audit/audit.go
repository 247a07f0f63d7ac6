// Package audit keeps the log of egress decisions: one JSON line each, in two
// files of bounded size that any number of processes share.
package audit

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch/internal/host/escape"
)

// The values of Entry.Decision.
const (
	Allow = "allow"
	Deny  = "deny"
	Error = "error" // allowed, but the host could not be reached
)

// An Entry is one decision.
type Entry struct {
	Version   int       `json:"version"`
	Time      time.Time `json:"time"`
	Sandbox   string    `json:"sandbox"`
	SandboxID string    `json:"sandbox_id"`
	Decision  string    `json:"decision"`
	Reason    string    `json:"reason"`
	Host      string    `json:"host,omitzero"`
	Port      int       `json:"port,omitzero"`
	// Protocol is "http" or "https" for a request, "tls" or "tcp" for a tunnel.
	Protocol string `json:"protocol,omitzero"`
	Method   string `json:"method,omitzero"`
	Path     string `json:"path,omitzero"`
	// Secrets names the variables whose keys were put into the request.
	Secrets []string `json:"secrets,omitzero"`
}

// A Log is the audit log in a directory. It holds no file open.
type Log struct {
	path  string
	limit int64
}

// In returns the log in the egress directory dir.
func In(dir string) Log { return Log{filepath.Join(dir, "audit.log"), 8 << 20} }

// Path is the file that holds the newest entries.
func (l Log) Path() string { return l.path }

func (l Log) older() string { return l.path + ".1" }

// Append adds an entry, with the present time.
func (l Log) Append(e Entry) error {
	e.Version, e.Time = 1, time.Now().UTC()
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// One write in append mode does not interleave with another process's.
	_, err = f.Write(append(escape.JSON(line), '\n'))
	size, _ := f.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, f.Close()); err != nil || size < l.limit {
		return err
	}
	return l.rotate()
}

func (l Log) rotate() error {
	lock := flock.New(l.path + ".lock")
	if ok, err := lock.TryLock(); !ok {
		return err // With no error, another process is rotating the log.
	}
	defer lock.Unlock()
	info, err := os.Stat(l.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() < l.limit {
		return nil
	}
	return os.Rename(l.path, l.older())
}
