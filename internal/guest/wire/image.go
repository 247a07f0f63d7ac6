package wire

// The exchanges here let the host look at a container from inside.
const (
	// OpSurvey replies with a Survey of the directories in Paths.
	OpSurvey Op = "survey"
	// OpMeasure replies with the Measures of the container, and of the mounts in
	// Paths. It changes no file, and does not count as use of the sandbox.
	OpMeasure Op = "measure"
)

// A Survey is what an image's configuration does not say about it.
type Survey struct {
	// Dirs has an entry for each of the paths that the image has.
	Dirs []SurveyedDir `json:"dirs"`
	// Capable has the programs on the image's PATH that have file capabilities.
	Capable []Text `json:"capable,omitzero"`
}

// A SurveyedDir is a path in an image.
type SurveyedDir struct {
	Path Text `json:"path"`
	// Real is the directory that Path leads to, with no links in it. It is empty if
	// Path leads to none.
	Real Text `json:"real,omitzero"`
	// Mounts has the paths under it where the engine has put something of its own.
	Mounts []Text `json:"mounts,omitzero"`
}

// A Seed is what an image has in a directory that a mount covers.
type Seed struct {
	Target  string `json:"target"`
	Archive []byte `json:"archive"`       // as from OpPack
	Skip    []Text `json:"skip,omitzero"` // other mounts, under Target
	// Persistent says that the mount outlives the container. It gets only the files that
	// it lacks, at the container's first start. Any other gets them all at every start.
	Persistent bool `json:"persistent,omitzero"`
}

// An Owner is a user of the host, in the container's numbers.
type Owner struct {
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
	Name string `json:"name,omitzero"`
}

// A HostDir is a mounted directory in which new files are to be the host's user's.
type HostDir struct {
	Target string `json:"target"`
	Skip   []Text `json:"skip,omitzero"` // other mounts, under Target
	// Owner is nil for whoever owns the directory.
	Owner *Owner `json:"owner,omitzero"`
}

// Measures are what the guest finds to be so in its container.
type Measures struct {
	// Limits is nil if the container cannot see its cgroup.
	Limits  *Limits `json:"limits,omitzero"`
	ShmSize int64   `json:"shm_size"`
	// NoSignals says why processes cannot signal each other, if they cannot.
	NoSignals string   `json:"no_signals,omitzero"`
	Mounts    []Access `json:"mounts"`
}

// Limits are those of a cgroup. Zero is no limit.
type Limits struct {
	CPUs   float64 `json:"cpus"`
	Memory int64   `json:"memory"`
	PIDs   int64   `json:"pids"`
}

// Access is what the sandbox's user can do in a mount.
type Access struct {
	Target string `json:"target"`
	// CannotRead and CannotWrite give the reason, or are empty.
	CannotRead  string `json:"cannot_read,omitzero"`
	CannotWrite string `json:"cannot_write,omitzero"`
	// Owner is the uid that a new file there ends up with.
	Owner int `json:"owner"`
}
