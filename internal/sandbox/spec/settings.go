// Package spec turns settings and facts about the engine into the description
// of a container, and judges what a change of settings means for one that
// exists. It talks to no engine and changes no file.
package spec

import (
	"cmp"
	"time"

	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
)

// Settings are the settings that a sandbox remembers. They mean what the
// fields of hutch.Config mean: zero is unstated and -1 is unlimited. They are
// stored as JSON, in a label and on the host, so their keys never change.
type Settings struct {
	Image       string        `json:"image,omitzero"`
	Workdir     string        `json:"workdir,omitzero"`
	IdleTimeout time.Duration `json:"idle_timeout_ns,omitzero"`

	CPUs    float64 `json:"cpus,omitzero"`
	Memory  int64   `json:"memory,omitzero"`
	Disk    int64   `json:"disk,omitzero"`
	PIDs    int64   `json:"pids,omitzero"`
	ShmSize int64   `json:"shm_size,omitzero"`

	Network string `json:"network,omitzero"`

	Persist    *bool  `json:"persist,omitzero"`
	PersistDir string `json:"persist_dir,omitzero"`
	// HostDir is the directory that mount_cwd mounts, or "" for none.
	HostDir         *string  `json:"host_dir,omitzero"`
	Volumes         []string `json:"volumes,omitzero"`
	CredentialFiles []string `json:"credential_files,omitzero"`
	ReadOnlyDirs    []string `json:"read_only_dirs,omitzero"`

	Env map[string]string `json:"env,omitzero"`

	HostUser   *bool    `json:"host_user,omitzero"`
	SnapCompat *bool    `json:"snap_compat,omitzero"`
	Runtime    string   `json:"runtime,omitzero"`
	ExtraArgs  []string `json:"extra_args,omitzero"`
	// ArgsDir is what relative paths in ExtraArgs start from. Normalize sets it
	// if there are any, so that a container made again mounts the same files.
	ArgsDir string `json:"args_dir,omitzero"`
}

// The values of Settings.Network.
const (
	networkOpen  = "open"
	networkProxy = "proxy"
	networkNone  = "none"
)

const (
	unlimited = -1

	defaultPIDs    = 2048
	defaultShmSize = 1 << 30

	homeDir      = "/root"
	workspaceDir = "/workspace"
	guestDir     = "/.hutch"
)

// Host describes the calling process and its machine.
type Host struct {
	runflags.Host
	UID, GID int
	// Private lists hutch's own directories and .env files.
	Private []string
}

// Merge returns now, with whatever it leaves unstated taken from was. A stated
// list or map replaces the old one whole.
func Merge(was, now Settings) Settings {
	now.Image = cmp.Or(now.Image, was.Image)
	now.Workdir = cmp.Or(now.Workdir, was.Workdir)
	now.IdleTimeout = cmp.Or(now.IdleTimeout, was.IdleTimeout)
	now.CPUs = cmp.Or(now.CPUs, was.CPUs)
	now.Memory = cmp.Or(now.Memory, was.Memory)
	now.Disk = cmp.Or(now.Disk, was.Disk)
	now.PIDs = cmp.Or(now.PIDs, was.PIDs)
	now.ShmSize = cmp.Or(now.ShmSize, was.ShmSize)
	now.Network = cmp.Or(now.Network, was.Network)
	now.Persist = cmp.Or(now.Persist, was.Persist)
	now.PersistDir = cmp.Or(now.PersistDir, was.PersistDir)
	now.HostDir = cmp.Or(now.HostDir, was.HostDir)
	now.HostUser = cmp.Or(now.HostUser, was.HostUser)
	now.SnapCompat = cmp.Or(now.SnapCompat, was.SnapCompat)
	now.Runtime = cmp.Or(now.Runtime, was.Runtime)
	if now.Volumes == nil {
		now.Volumes = was.Volumes
	}
	if now.CredentialFiles == nil {
		now.CredentialFiles = was.CredentialFiles
	}
	if now.ReadOnlyDirs == nil {
		now.ReadOnlyDirs = was.ReadOnlyDirs
	}
	if now.Env == nil {
		now.Env = was.Env
	}
	if now.ExtraArgs == nil {
		now.ExtraArgs, now.ArgsDir = was.ExtraArgs, was.ArgsDir
	}
	return now
}

// value returns *p, or the zero value for nil.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
