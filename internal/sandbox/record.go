package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

// The labels on every container.
const (
	labelVersion   = "hutch.version" // of these labels
	labelScope     = "hutch.scope"
	labelProfile   = "hutch.profile"
	labelName      = "hutch.name"
	labelNetwork   = "hutch.network"
	labelThrowaway = "hutch.throwaway"
	labelRecord    = "hutch.record"
	// On a cluster, the record's label is kept up to date and there is no file.
	labelFiled = "hutch.filed"
)

const (
	labelsVersion = "1"
	recordVersion = 1
)

// A Record is what hutch knows about a sandbox. The container's label has it
// as it was at creation. A file on the host has it with the changes made in
// place since, and outlives a container that is removed behind hutch's back.
// Nothing in it comes from the guest.
type Record struct {
	Version  int    `json:"version"`
	Instance string `json:"instance"` // tells one container of a sandbox from the next
	Name     string `json:"name,omitzero"`

	Settings spec.Settings `json:"settings"`
	Defaults Defaults      `json:"defaults"`
	Rules    egress.Rules  `json:"egress,omitzero"`
	// ImageChosen says that the user named the image.
	ImageChosen bool `json:"image_chosen,omitzero"`
	// Layer is the snapshot image that stands in for Settings.Image, if any.
	Layer string       `json:"layer,omitzero"`
	Image engine.Image `json:"image"` // Settings.Image's own configuration
	// HomeInLayer says that Layer has the files of /home, so no tmpfs may hide them.
	HomeInLayer bool `json:"home_in_layer,omitzero"`
	// NamedVolumes says that the persistent files are with the engine.
	NamedVolumes bool `json:"named_volumes,omitzero"`

	// What the plan came to.
	User         string            `json:"user,omitzero"`
	Supervised   bool              `json:"supervised,omitzero"`
	Own          []string          `json:"own"`    // the mounts that hold the user's files
	Mounts       []string          `json:"mounts"` // all of them
	HostDirMount string            `json:"host_dir_mount,omitzero"`
	ExtraEnv     map[string]string `json:"extra_env,omitzero"` // beyond Settings.Env
}

// Defaults stand in for settings that the user has not stated.
type Defaults struct {
	Image   string  `json:"image,omitzero"`
	Workdir string  `json:"workdir,omitzero"`
	CPUs    float64 `json:"cpus,omitzero"`
	Memory  int64   `json:"memory,omitzero"`
	Disk    int64   `json:"disk,omitzero"`
	// PersistDir moves to the settings once it is used. It is not stored here,
	// where a snapshot would hand it on to another sandbox.
	PersistDir      string   `json:"-"`
	CredentialFiles []string `json:"credential_files,omitzero"`
	ReadOnlyDirs    []string `json:"read_only_dirs,omitzero"`
}

// over returns d, with whatever it lacks taken from was.
func (d Defaults) over(was Defaults) Defaults {
	d.Image, d.Workdir = cmp.Or(d.Image, was.Image), cmp.Or(d.Workdir, was.Workdir)
	d.CPUs, d.Memory, d.Disk = cmp.Or(d.CPUs, was.CPUs), cmp.Or(d.Memory, was.Memory), cmp.Or(d.Disk, was.Disk)
	if d.CredentialFiles == nil {
		d.CredentialFiles = was.CredentialFiles
	}
	if d.ReadOnlyDirs == nil {
		d.ReadOnlyDirs = was.ReadOnlyDirs
	}
	return d
}

// effective is the settings with the default mounts filled in.
func (r *Record) effective() spec.Settings {
	return spec.Merge(spec.Settings{CredentialFiles: r.Defaults.CredentialFiles, ReadOnlyDirs: r.Defaults.ReadOnlyDirs}, r.Settings)
}

func (d Defaults) limits() engine.Limits { return engine.Limits{CPUs: d.CPUs, Memory: d.Memory} }

// Persistent reports whether /root and /workspace outlive the container.
func (r *Record) Persistent() bool { return r.Settings.Persist != nil && *r.Settings.Persist }

// Proxied reports whether the sandbox's network is the egress proxy.
func (r *Record) Proxied() bool { return r.Settings.Network == "proxy" }

// Workdir is where sessions start.
func (r *Record) Workdir() string {
	return spec.Workdir(r.Settings, r.Defaults.Workdir, r.HostDirMount)
}

func (r *Record) encode() []byte {
	data, _ := json.Marshal(r)
	return data
}

var errNewer = errors.New("by a newer hutch; upgrade this one")

func decodeRecord(data []byte, where string) (*Record, error) {
	var r Record
	// A field of another type does not stop the others from being read.
	if err := json.Unmarshal(data, &r); r.Version > recordVersion {
		return nil, fmt.Errorf("%s was written %w", where, errNewer)
	} else if err != nil || r.Version < 1 {
		return nil, fmt.Errorf("%s is damaged; hutch rm removes the sandbox and keeps its files", where)
	}
	return &r, nil
}

func (m *Manager) labels(r *Record) map[string]string {
	return map[string]string{
		labelVersion: labelsVersion, labelScope: m.Identity.Scope(), labelProfile: m.Identity.Profile, labelName: m.Identity.Name,
		labelNetwork: r.Settings.Network, labelThrowaway: strconv.FormatBool(m.Throwaway != ""), labelRecord: string(r.encode()),
	}
}

func (m *Manager) recordPath() string { return m.enginePath(m.ID(), "json") }

// enginePath differs by engine, because each has its own container of a name.
func (m *Manager) enginePath(id, extension string) string {
	endpoint := sha256.Sum256([]byte(m.Engine.Endpoint()))
	return filepath.Join(m.Dirs.Data, "records", fmt.Sprintf("%s.%x.%s", id, endpoint[:6], extension))
}

// filedIDs lists the sandboxes of any profile that have such an enginePath.
func (m *Manager) filedIDs(extension string) (ids []string) {
	dir, suffix := filepath.Split(m.enginePath("", extension))
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// loadRecord returns the host's record, or nil if there is none.
func (m *Manager) loadRecord() (*Record, error) {
	if m.cluster() != nil {
		return nil, nil
	}
	data, err := os.ReadFile(m.recordPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return decodeRecord(data, m.recordPath())
}

// saveRecord files the record of the container that has the sandbox's name.
func (m *Manager) saveRecord(r *Record) error {
	ctx, cancel := detached(context.Background())
	defer cancel()
	return m.file(ctx, m.containerName(), r)
}

func (m *Manager) file(ctx context.Context, container string, r *Record) error {
	if c := m.cluster(); c != nil {
		return c.Relabel(ctx, container, map[string]string{labelRecord: string(r.encode()), labelFiled: "true"})
	}
	if m.Throwaway != "" {
		return nil
	}
	if old, _ := os.ReadFile(m.recordPath()); bytes.Equal(old, r.encode()) {
		return nil // so that a full disk does not keep a sandbox from starting
	}
	return home.WriteFile(m.recordPath(), r.encode())
}

// recordOf returns a container's record, and whether the host has it on file,
// which it does once the container has answered.
func (m *Manager) recordOf(c *engine.Container) (r *Record, filed bool, err error) {
	if c.Labels[labelScope] != m.Identity.Scope() {
		return nil, false, fmt.Errorf("the container %s is not hutch's, but has the name that this sandbox needs; rename or remove it", c.Name)
	}
	if v, _ := strconv.Atoi(c.Labels[labelVersion]); v > 1 {
		return nil, false, fmt.Errorf("the container %s was made %w", c.Name, errNewer)
	}
	r, err = decodeRecord([]byte(c.Labels[labelRecord]), "the label of container "+c.Name)
	if err != nil {
		return nil, false, err
	}
	if onFile, err := m.loadRecord(); errors.Is(err, errNewer) {
		return nil, false, err
	} else if onFile != nil && onFile.Instance == r.Instance {
		return onFile, true, nil
	}
	return r, m.cluster() != nil && c.Labels[labelFiled] == "true", nil
}
