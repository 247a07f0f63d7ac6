package fleet

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

const leaseVersion = 1

// A Lease says that a client has a sandbox, and until when. It holds no secret.
type Lease struct {
	Version  int               `json:"version"`
	Template string            `json:"template"`
	Started  time.Time         `json:"started"`
	Deadline time.Time         `json:"deadline"` // which a paused sandbox does not have to meet
	Metadata map[string]string `json:"metadata,omitzero"`
	// User and Workdir are the template's, if it states them.
	User    string `json:"user,omitzero"`
	Workdir string `json:"workdir,omitzero"`
	// HasEnv says that the client's variables are in the sandbox, at envFile.
	HasEnv bool `json:"has_env,omitzero"`
	// Only, unless it is nil, is all the hosts that the client wants within reach.
	Only []string `json:"only,omitzero"`
	// AutoPause pauses the sandbox at its deadline, and AutoResume resumes it on use.
	AutoPause  bool `json:"auto_pause,omitzero"`
	AutoResume bool `json:"auto_resume,omitzero"`
	// Private keeps its ports from those who have only its id.
	Private bool `json:"private,omitzero"`
}

var (
	errNoLease = errors.New("no client has the sandbox")
	errNewer   = errors.New("the sandbox belongs to a newer hutch; upgrade this server")
)

func (l Lease) encode() string {
	l.Version = leaseVersion
	data, _ := json.Marshal(l)
	return string(data)
}

func decodeLease(annotation string) (l Lease, err error) {
	var head struct{ Version int }
	if json.Unmarshal([]byte(annotation), &head); head.Version > leaseVersion {
		return Lease{}, errNewer
	} else if json.Unmarshal([]byte(annotation), &l) != nil || l.Version < 1 {
		return Lease{}, errNoLease
	}
	return l, nil
}

// Info describes a sandbox.
type Info struct {
	ID string
	Lease
	Paused bool
	// CPUs and Memory are the engine's own where there is no limit. Disk is then 0.
	CPUs         float64
	Memory, Disk int64

	container string
	stopped   bool
	proxied   bool
}

func (f *Fleet) describe(id string, lease Lease, c engine.Container, r *sandbox.Record) Info {
	s := r.Settings
	return Info{
		ID: id, Lease: lease, Paused: c.State == engine.Paused,
		CPUs: cmp.Or(max(s.CPUs, 0), float64(f.facts.CPUs)), Memory: cmp.Or(max(s.Memory, 0), f.facts.Memory), Disk: max(s.Disk, 0),
		container: c.ID, stopped: c.State != engine.Running && c.State != engine.Paused, proxied: r.Proxied(),
	}
}

// due reports whether the sandbox is to be removed or paused now.
func (i Info) due() bool { return i.stopped || !i.Paused && !time.Now().Before(i.Deadline) }
