package egress

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

const (
	fileVersion = 1
	// denyingVersion is that of a file of saved rules that has deny rules beside it.
	// An older hutch would miss those, and the version makes it refuse the file.
	denyingVersion = 2
)

var errNewer = errors.New("a newer hutch wrote it; upgrade this one")

func (s Sandbox) check() error {
	if s.ID == "" || s.ID[0] == '.' || strings.ContainsAny(s.ID, "/\\\x00") {
		return fmt.Errorf("egress: %q cannot be a sandbox's id", s.ID)
	}
	return nil
}

// locked runs change while no other process is changing dir. Readers take no
// lock, since files are replaced whole.
func locked(dir string, change func() error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Unlock()
	return change()
}

// readJSON reads a file of a version up to newest into v. Its errors quote none of the file.
func readJSON(path string, newest int, v any) error {
	b, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if json.Unmarshal(b, &head) == nil && head.Version > newest {
		return errNewer
	}
	if head.Version < fileVersion || json.Unmarshal(b, v) != nil {
		return errors.New("it is not the JSON that hutch wrote")
	}
	return nil
}

func writeJSON(path string, v any) error {
	b, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return home.WriteFile(path, append(b, '\n'))
}
