// Package engine says what hutch needs from a container engine.
package engine

import (
	"context"
	"errors"
	"io"
	"time"
)

// An Engine runs containers. Containers are addressed by id or by name.
type Engine interface {
	// Endpoint is the engine's address. Dialling it again reaches the same
	// engine, and it holds no secret.
	Endpoint() string
	// Facts asks the engine about itself. A definite answer is cached.
	Facts(ctx context.Context) (Facts, error)

	// Find returns ErrNotFound only on the engine's word.
	Find(ctx context.Context, name string) (*Container, error)
	// List returns the containers, running or not, that have all the labels.
	// Only ID, Name, Image, State, Labels and Created are filled in.
	List(ctx context.Context, labels map[string]string) ([]Container, error)
	// Create can return ErrConflict, ErrNoSource and ErrNoQuota.
	Create(ctx context.Context, spec Spec) (id string, err error)
	// CopyIn unpacks a tar archive in dir, in a container running or not.
	// With a read-only root file system, Docker needs dir to be in a volume.
	CopyIn(ctx context.Context, id, dir string, archive io.Reader) error
	// Start brings a created, stopped or paused container to running. It can
	// return ErrNoSource.
	Start(ctx context.Context, id string) error
	// Connect runs argv as user, in "/", and returns its stdin and stdout.
	// The stream outlives ctx. When the program ends, Read returns io.EOF, or
	// an error that holds the start of its stderr if it wrote any. Close ends
	// the program's stdin and unblocks Read and Write.
	Connect(ctx context.Context, id, user string, argv []string) (io.ReadWriteCloser, error)
	// Update changes a container's limits in place, up or down. A zero lifts
	// the limit. It can return ErrUnsupported, and has then changed nothing.
	Update(ctx context.Context, id string, limits Limits) error
	Rename(ctx context.Context, id, name string) error
	// Logs returns the last few kilobytes that the main process printed.
	Logs(ctx context.Context, id string) (string, error)
	// Pause freezes a running container's processes until Start. One that is
	// paused already is no error. It can return ErrUnsupported.
	Pause(ctx context.Context, id string) error
	// Stop kills the container if it has not ended within grace.
	Stop(ctx context.Context, id string, grace time.Duration) error
	// Remove deletes a container and its anonymous volumes, and returns once
	// it is gone. One that was gone or going already is no error. Without
	// force, a running container is an ErrConflict.
	Remove(ctx context.Context, id string, force bool) error

	// SetNote keeps a text of at most MaxNote bytes with a container, in place
	// of the last. Every client of the engine can read it, the container can
	// neither read nor change it, and it goes when the container does. The
	// note methods take a container's ID, and can return ErrNotFound.
	SetNote(ctx context.Context, id, note string) error
	// Note returns a container's note, or "" if it has none.
	Note(ctx context.Context, id string) (string, error)
	// ListNoted is List with Note filled in too.
	ListNoted(ctx context.Context, labels map[string]string) ([]Container, error)

	// Image describes a local image, or returns ErrNotFound.
	Image(ctx context.Context, ref string) (*Image, error)
	// Pull fetches an image with the user's registry credentials. platform and
	// progress may be empty. progress counts the bytes of all layers.
	Pull(ctx context.Context, ref, platform string, progress func(done, total int64)) error
	// Import makes an image from a tar archive of a root file system.
	Import(ctx context.Context, ref string, rootfs io.Reader) error
	// Commit saves a container's layer as an image, pausing it meanwhile.
	Commit(ctx context.Context, id, ref string) error
	// ImageRefs lists the local "repository:tag" names in one repository.
	ImageRefs(ctx context.Context, repository string) ([]string, error)
	// RemoveImage never forces: an image in use is an ErrConflict. A missing
	// one is no error.
	RemoveImage(ctx context.Context, ref string) error
	// RemoveVolume deletes a named volume. A missing one is no error.
	RemoveVolume(ctx context.Context, name string) error

	Close() error
}

// MaxNote is the size of the longest note, in bytes.
const MaxNote = 64 << 10

// The conditions that callers act on. Test for them with errors.Is.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("in use")
	ErrNoSource = errors.New("the engine cannot see a mount's source")
	ErrNoQuota  = errors.New("the engine's storage has no disk quotas")
	// ErrUnsupported is a change that takes a new container.
	ErrUnsupported = errors.New("the engine cannot make this change in place")
)

// Facts is what an engine says about itself.
type Facts struct {
	Name     string // "Docker", "Podman" or "Kubernetes"
	Version  string
	Arch     string // as in GOARCH
	CPUs     int
	Memory   int64
	Rootless bool
	Remapped bool // Docker's userns-remap: a container's root is a stranger to the host's files
	SELinux  bool
	Snap     bool // installed as a snap
	Remote   bool // reached over ssh or from another machine, so host paths mean nothing to it
	Runtimes []string

	// Which limits it can enforce. DiskQuota means that one is worth trying.
	CPULimit, MemoryLimit, SwapLimit, PIDsLimit, DiskQuota bool
}

// Image is the part of an image's configuration that shapes a sandbox.
type Image struct {
	ID         string            `json:"id"`
	OS         string            `json:"os"`
	Arch       string            `json:"arch"`
	User       string            `json:"user,omitempty"`
	Entrypoint []string          `json:"entrypoint,omitempty"`
	WorkingDir string            `json:"working_dir,omitempty"`
	Env        []string          `json:"env,omitempty"`
	Labels     map[string]string `json:"-"`
}

// State is where a container is in its life.
type State string

// The states. Engines' other words are mapped to the nearest of these.
const (
	Created  State = "created"
	Running  State = "running"
	Paused   State = "paused"
	Stopped  State = "stopped"
	Removing State = "removing"
)

// Container is a container as the engine reports it.
type Container struct {
	ID, Name, Image string
	State           State
	Labels          map[string]string
	Created         time.Time
	Finished        time.Time // zero if it never has
	ExitCode        int
	OOMKilled       bool
	ImageID         string // as in Image.ID; Image is the name that it was made from
	Note            string // see Engine.ListNoted

	Limits  Limits
	Disk    int64
	ShmSize int64
	Network string
	Runtime string
	Mounts  []Mount // tmpfs included
}

// Limits are the limits that can change in place. Zero is no limit. Memory
// includes swap, where the engine can limit that.
type Limits struct {
	CPUs   float64
	Memory int64
	PIDs   int64
}
