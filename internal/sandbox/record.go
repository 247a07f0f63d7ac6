package sandbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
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
	// Chosen has the keys of the settings that a flag, a program or a snapshot chose
	// for this sandbox. It is nil in a record from before that was remembered.
	Chosen []string `json:"chosen,omitzero"`
	// Layer is the snapshot image that stands in for Settings.Image, if any.
	Layer string       `json:"layer,omitzero"`
	Image engine.Image `json:"image"` // Settings.Image's own configuration
	// LayerHas lists the directories whose files are in Layer, so that no tmpfs may hide them.
	LayerHas []string `json:"layer_has,omitzero"`
	// HomeInLayer is how earlier records say that of /home. decodeRecord moves it to LayerHas.
	HomeInLayer bool `json:"home_in_layer,omitzero"`
	// Seeded is the seedKey under which the persistent places were given the image's files.
	Seeded string `json:"seeded,omitzero"`
	// NamedVolumes says that the persistent files are with the engine.
	NamedVolumes bool `json:"named_volumes,omitzero"`
	// Generation is part of the names of the sandbox's volumes. Each restore has its own.
	Generation string `json:"generation,omitzero"`

	// What the plan came to.
	User         string            `json:"user,omitzero"`
	Supervised   bool              `json:"supervised,omitzero"`
	InitKills    bool              `json:"init_kills,omitzero"`
	Surveyed     bool              `json:"surveyed,omitzero"` // the plan went by a survey, which each start then needs
	Scratch      []string          `json:"scratch,omitzero"`  // hutch's mounts whose files nobody keeps
	Own          []string          `json:"own"`               // hutch's mounts that hold the user's files
	Mounts       []string          `json:"mounts"`            // all of them
	HostDirMount string            `json:"host_dir_mount,omitzero"`
	ExtraEnv     map[string]string `json:"extra_env,omitzero"` // beyond Settings.Env
	// ProjectPath is where the project has been put, once it has.
	ProjectPath string `json:"project_path,omitzero"`
	// Volumes has the targets of the volumes that the image or the user asked for
	// without a name, and VolumesNamed says that hutch has given them names.
	Volumes      []string `json:"volumes,omitzero"`
	VolumesNamed bool     `json:"volumes_named,omitzero"`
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
func (r *Record) Persistent() bool { return r.Settings.Persist != nil && r.Settings.Persistent() }

// privileged reports whether commands have Docker's default privileges.
func (r *Record) privileged() bool { return r.Settings.Privileges == spec.PrivilegesDocker }

// Proxied reports whether the sandbox's network is the egress proxy.
func (r *Record) Proxied() bool { return r.Settings.Network == "proxy" }

// Workdir is where sessions start.
func (r *Record) Workdir() string {
	if dir := r.projectWorkdir(); dir != "" {
		return dir
	}
	return spec.Workdir(r.Settings, r.Image, r.Defaults.Workdir, r.HostDirMount)
}

func (r *Record) encode() []byte {
	data, _ := json.Marshal(r)
	return data
}

func decodeRecord(data []byte, where string) (*Record, error) {
	var r Record
	// A field of another type does not stop the others from being read.
	if err := json.Unmarshal(data, &r); r.Version > recordVersion {
		return nil, fmt.Errorf("%s was written %w", where, errNewer)
	} else if err != nil || r.Version < 1 {
		return nil, hint.With(fmt.Errorf("%s is damaged; remove the sandbox, which keeps its files", where), hint.Remove)
	}
	if r.HomeInLayer {
		r.LayerHas, r.HomeInLayer = []string{"/home"}, false
	}
	return &r, nil
}

func (m *Manager) labels(r *Record) map[string]string {
	return map[string]string{
		labelVersion: labelsVersion, labelScope: m.Identity.Scope(), labelProfile: m.Identity.Profile, labelName: m.Identity.Name,
		labelNetwork: r.Settings.Network, labelThrowaway: strconv.FormatBool(m.throwaway != ""), labelRecord: string(r.encode()),
	}
}

// labelledRecord returns the record in a container's label.
func labelledRecord(c *engine.Container) (*Record, error) {
	if v, _ := strconv.Atoi(c.Labels[labelVersion]); v > 1 {
		return nil, fmt.Errorf("the container %s was made %w", c.Name, errNewer)
	}
	return decodeRecord([]byte(c.Labels[labelRecord]), "the label of container "+c.Name)
}

// owns reports whether a container that has one of the sandbox's names is hutch's.
func (m *Manager) owns(c *engine.Container) bool { return c.Labels[labelScope] == m.Identity.Scope() }

// recordOf returns a container's record, and whether the store has saved it,
// which happens once the container has answered and has its files.
func (m *Manager) recordOf(c *engine.Container) (r *Record, saved bool, err error) {
	if !m.owns(c) {
		return nil, false, fmt.Errorf("the container %s is not hutch's, but has the name that this sandbox needs; rename or remove it", c.Name)
	}
	if r, err = labelledRecord(c); err != nil {
		return nil, false, err
	}
	// The label has the settings as they were at first, which may allow more than
	// the user does now. So it is no stand-in for a record that cannot be read.
	stored, err := m.store().Load(c)
	if err != nil {
		return nil, false, err
	}
	if saved = stored != nil && stored.Instance == r.Instance; saved {
		r = stored
	}
	m.findVolumes(r, c)
	return r, saved, nil
}

// checkRulesKnown refuses to go by the egress rules in a container's label, when
// the record that may have narrowed them since has been deleted.
func (m *Manager) checkRulesKnown(c *engine.Container, labelled *Record, want Want) error {
	stored, err := m.store().Load(c)
	if stored != nil || err != nil || m.throwaway != "" || want.Rules != nil || !labelled.Proxied() || !labelled.hasRules() {
		return err
	}
	return fmt.Errorf("the record of the sandbox %q is missing, so its egress rules are not known; state them again, or remove the sandbox, which keeps its files",
		m.Identity.Name)
}

func (r *Record) hasRules() bool { return !reflect.ValueOf(r.Rules).IsZero() }

// latest returns conn's record with the changes that other processes have made in place.
func (m *Manager) latest(conn *Conn) (*Record, error) {
	now, err := m.store().Load(nil)
	if err != nil {
		return nil, err
	}
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if now != nil && now.Instance == conn.Record.Instance {
		now.Volumes, now.Mounts = conn.Record.Volumes, conn.Record.Mounts // see findVolumes
		conn.latest = now
	}
	return cmp.Or(conn.latest, conn.Record), nil
}
