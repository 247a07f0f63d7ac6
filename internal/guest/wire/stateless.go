package wire

import (
	"io/fs"
	"time"
)

// The exchanges here exist for E2B's API, which hutch serve offers, and follow its
// rules where they differ from those of their twins in protocol.go. They use no
// session. Each names its own [Caller], and what it leaves behind is kept by the
// guest, for any host to find.
const (
	// OpSpawn starts Spawn, and then goes on as OpAttach.
	OpSpawn Op = "process.spawn"
	// OpAttach replies with Process, sends Data and Stderr from then on, and
	// replies with Ending. The process outlives the stream.
	OpAttach Op = "process.attach"
	// OpProcesses replies with each Process that runs, and then with none.
	OpProcesses Op = "process.list"
	OpSignal    Op = "process.signal" // sends Signal to the process's group
	OpFeed      Op = "process.feed"   // as OpInput
	OpReshape   Op = "process.resize" // as OpResize

	// These act with the guest's rights, and give what they make to the Caller.
	// They reply with the Entries of the path that they leave, if any.
	OpDescribe Op = "entry.describe"
	OpWalk     Op = "entry.walk" // replies in batches, the last of them empty
	OpMakeDir  Op = "entry.mkdir"
	OpRename   Op = "entry.rename"
	OpDelete   Op = "entry.delete"
	OpFetch    Op = "entry.fetch" // as OpRead
	OpStore    Op = "entry.store" // as OpWrite, but in place and with Labels

	// OpWatch replies once it watches Path, and then with Events as they come.
	OpWatch Op = "watch.follow"
	// OpWatchBegin replies with a Watcher, which keeps events for OpWatchPoll.
	OpWatchBegin Op = "watch.begin"
	OpWatchPoll  Op = "watch.poll" // replies with Events in batches, the last of them empty
	OpWatchEnd   Op = "watch.end"
)

// NoUser is the code of an [Error] about a Caller's User.
const NoUser = "no_user"

// Caller is whom a stateless request is made for.
type Caller struct {
	// User is the sandbox's own if empty. "root" and "user" need no account.
	User string `json:"user,omitzero"`
	// Dir is where relative paths start; the user's home if empty.
	Dir Text `json:"dir,omitzero"`
}

// Stateless is the part of a Request that only these exchanges use.
type Stateless struct {
	Caller Caller `json:"caller,omitzero"`

	Spawn  *Spawn `json:"spawn,omitzero"`
	PID    int    `json:"pid,omitzero"`
	Tag    string `json:"tag,omitzero"` // picks the process if PID is 0, or names a new one
	Signal int    `json:"signal,omitzero"`

	Depth    int               `json:"depth,omitzero"`
	Labels   map[string]string `json:"labels,omitzero"`
	Describe bool              `json:"describe,omitzero"` // events carry an Entry
	Watcher  string            `json:"watcher,omitzero"`
}

// Spawn is a program to run, in the directory at the Request's Path.
type Spawn struct {
	Argv     []Text          `json:"argv"`
	Env      map[string]Text `json:"env,omitzero"`
	Unset    []string        `json:"unset,omitzero"`
	Stdin    bool            `json:"stdin,omitzero"`
	Terminal *Size           `json:"terminal,omitzero"`
	Timeout  time.Duration   `json:"timeout,omitzero"` // then its group is killed
	Config   []byte          `json:"note,omitzero"`    // for OpProcesses to give back
}

// Outcome is the part of a Reply that only these exchanges use.
type Outcome struct {
	Process *Process `json:"process,omitzero"`
	Ending  *Ending  `json:"ending,omitzero"`
	Entries []Entry  `json:"entries,omitzero"`
	Watcher string   `json:"watcher,omitzero"`
	Events  []Event  `json:"events,omitzero"`
}

// Process describes what OpSpawn started.
type Process struct {
	PID      int    `json:"pid"`
	Tag      string `json:"tag,omitzero"`
	Terminal bool   `json:"terminal,omitzero"`
	Config   []byte `json:"note,omitzero"`
}

// Ending is how a process ended.
type Ending struct {
	Code     int    `json:"code"`            // -1 after a signal
	Signal   string `json:"signal,omitzero"` // as strsignal names it
	TimedOut bool   `json:"timed_out,omitzero"`
}

// Entry describes a file, and does not follow a link.
type Entry struct {
	File
	Path   Text              `json:"path"`
	Owner  string            `json:"owner"`
	Group  string            `json:"group"`
	Labels map[string]string `json:"labels,omitzero"` // extended attributes under LabelPrefix
	// Target is where a link leads, and TargetMode is nil if nothing is there.
	Target     Text         `json:"target,omitzero"`
	TargetMode *fs.FileMode `json:"target_mode,omitzero"`
}

// LabelPrefix is where E2B keeps a file's metadata.
const LabelPrefix = "user.e2b."

// MaxLabels bounds the bytes of one file's labels.
const MaxLabels = 4 << 10

// Event is a change under a watched directory.
type Event struct {
	Name   Text   `json:"name"`   // relative to that directory
	Change string `json:"change"` // create, write, remove, rename or chmod
	Entry  *Entry `json:"entry,omitzero"`
}
