// Package history keeps the log of what has been done to a sandbox through hutch.
// It is on the host, where the sandbox cannot reach it.
package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch/internal/host/escape"
)

// An Event has the fields of hutch.Event.
type Event struct {
	Time     time.Time `json:"time"`
	Kind     string    `json:"kind,omitzero"`
	Text     string    `json:"text,omitzero"`
	Session  string    `json:"session,omitzero"`
	Job      string    `json:"job,omitzero"`
	Ended    time.Time `json:"ended,omitzero"`
	ExitCode int       `json:"exit_code"`
	Error    string    `json:"error,omitzero"`
}

// A line is an event, or news of an earlier one that has the same ID. A command is logged
// before it starts, so that one whose end nobody sees is there too.
type line struct {
	Version int    `json:"version"`
	ID      string `json:"id,omitzero"`
	Event
}

const (
	version = 1
	// maxText bounds each text of an event.
	maxText = 4 << 10
	// maxFile is the size at which the newer of the two files replaces the older.
	maxFile = 2 << 20
)

// A Log is two files of JSON lines, which any number of processes share. It holds neither open.
type Log struct{ path string }

// At returns the log whose newer file is at path.
func At(path string) Log { return Log{path} }

func (l Log) older() string { return l.path + ".1" }

func shorten(text string) string {
	if len(text) > maxText {
		return strings.ToValidUTF8(text[:maxText], "") + "..."
	}
	return text
}

// Append adds an event. If it has no Kind, it says how the event with that id has ended,
// or without an id how the event's Job has.
func (l Log) Append(id string, e Event) error {
	e.Text, e.Error, e.Job = shorten(e.Text), shorten(e.Error), shorten(e.Job)
	data, err := json.Marshal(line{version, id, e})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	lock := flock.New(l.path + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if info, err := os.Stat(l.path); err == nil && info.Size() >= maxFile {
		if err := os.Rename(l.path, l.older()); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// The newline comes first, so that a line that a full disk has cut short spoils no other.
	_, err = f.Write(append([]byte("\n"), escape.JSON(data)...))
	return cmp.Or(err, f.Close())
}

// Events returns the events, oldest first.
func (l Log) Events() ([]Event, error) {
	var data []byte
	for _, path := range []string{l.older(), l.path} {
		more, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		data = append(data, more...)
	}
	return parse(data), nil
}

// parse passes over the lines that are damaged, or of a later version.
func parse(data []byte) (events []Event) {
	byID, byJob := map[string]int{}, map[string]int{}
	for text := range bytes.Lines(data) {
		var l line
		if json.Unmarshal(text, &l) != nil || l.Version != version {
			continue
		} else if l.Kind != "" {
			byID[l.ID], events = len(events), append(events, l.Event)
			continue
		}
		i, known := byID[l.ID]
		if l.ID == "" {
			i, known = byJob[l.Job]
		}
		// An end is told once, so the sandbox cannot change its account of a job.
		if known && events[i].Ended.IsZero() {
			e := &events[i]
			e.Job, e.Ended, e.ExitCode, e.Error = l.Job, l.Ended, l.ExitCode, l.Error
			byJob[l.Job] = i
		}
	}
	return events
}

// Delete deletes the log.
func (l Log) Delete() {
	for _, path := range []string{l.older(), l.path, l.path + ".lock"} {
		os.Remove(path)
	}
}
