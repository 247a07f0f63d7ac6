// Package home knows where hutch keeps things on the host, and reads and writes
// the small files there.
package home

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// Dirs are hutch's directories. They need not exist yet.
type Dirs struct {
	Config string // config.yaml and .env
	Data   string // sandboxes, snapshots and the egress state
	Cache  string // guest programs, which can be built again
}

// Find returns the directories: all under dir if it is set, else under
// $HUTCH_HOME, else where the XDG conventions put them.
func Find(dir string) (Dirs, error) {
	dir = cmp.Or(dir, os.Getenv("HUTCH_HOME"))
	if dir != "" {
		dir, err := filepath.Abs(dir)
		return Dirs{Config: dir, Data: dir, Cache: filepath.Join(dir, "cache")}, err
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return Dirs{}, fmt.Errorf("hutch has nowhere to keep its state (%w); set HUTCH_HOME to a directory", err)
	}
	xdg := func(name, fallback string) string {
		if dir := os.Getenv(name); filepath.IsAbs(dir) {
			return filepath.Join(dir, "hutch")
		}
		return filepath.Join(user, fallback, "hutch")
	}
	return Dirs{
		Config: xdg("XDG_CONFIG_HOME", ".config"),
		Data:   xdg("XDG_DATA_HOME", ".local/share"),
		Cache:  xdg("XDG_CACHE_HOME", ".cache"),
	}, nil
}

// ConfigFile is the config file that is read unless another is named.
func (d Dirs) ConfigFile() string { return filepath.Join(d.Config, "config.yaml") }

// EnvFile is the default .env file.
func (d Dirs) EnvFile() string { return filepath.Join(d.Config, ".env") }

// Egress holds the CA, the tokens, the saved rules and the audit log.
func (d Dirs) Egress() string { return filepath.Join(d.Data, "egress") }

// Surveys holds what has been found out about images.
func (d Dirs) Surveys() string { return filepath.Join(d.Cache, "surveys") }

// TempPattern matches the temporary files of WriteFile, which a kill can leave behind.
const TempPattern = ".new-*"

// WriteFile replaces a file that only its owner can read, all at once, and
// makes its directory if need be.
func WriteFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), TempPattern)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
