// Package wire is the protocol between hutch and its guest. This file is the
// specification, with stateless.go for the exchanges that exist for E2B, worktree.go for
// those of projects, and image.go and usage.go for those that look at the image and the container.
//
// # Frames
//
// The guest opens with [Greeting]. After that both sides send frames:
//
//	stream  uint32, big-endian: odd if the host opened it, even if the guest did
//	kind    uint8
//	length  uint32, big-endian, at most MaxFrame
//	payload
//
// A frame whose stream number is higher than any that its sender has used
// opens that stream. Each direction of a stream has a window. A frame of a
// [Kind] from [Part] upwards uses its length plus frameCost of that window,
// and the receiver returns it with credit frames as it reads. Each side ends a
// stream with one close frame. Breaking any limit ends the connection.
//
// # Exchanges
//
// A stream starts with a [Request] and gets a [Reply], both as JSON messages.
// What else travels is given beside each [Op]. Bytes always end with an [End]
// frame or a Reply, so a dead connection is never taken for a short result.
//
// # Versions
//
// A running guest may be older than its host. So the protocol only grows:
// unknown JSON fields and frame kinds are ignored, and an unknown Op is
// answered with [Unsupported].
package wire

import (
	"io/fs"
	"time"
)

// Greeting tells a guest from an engine's error text.
const Greeting = "hutch guest 1\n"

// Limits.
const (
	MaxFrame   = 64 << 10
	MaxMessage = 32 << 20 // a request from the host
	MaxReply   = 1 << 20
	MaxScript  = 16 << 20 // a script, or an argv, with its variables

	// The guest is not trusted, so its own streams are held more tightly.
	MaxGuestRequest = 4 << 10
	MaxGuestStreams = 256
	maxHostStreams  = 1024
	guestWindow     = 256 << 10
	hostWindow      = 1 << 20
	frameCost       = 128

	// A guest widens this many of its own streams at a time, which bounds what it has to hold.
	maxWidened = 8
)

// How a host shows that it still wants an [OpFreeze].
const (
	FreezeHeartbeat = 5 * time.Second
	FreezeTimeout   = time.Minute
)

// Kind is a frame's kind.
type Kind uint8

// Frames that no window holds back.
const (
	kindCredit    Kind = 1 // a uint32 of window to return
	kindClose     Kind = 2 // the sender will neither send nor read
	kindInterrupt Kind = 3 // end the command, and then reply as usual
	kindWiden     Kind = 4 // the sender takes hostWindow on this stream from now on; the other direction stays as it is
)

// Frames that arrive in order, within the window.
const (
	Part    Kind = 16 // a piece of a message, with more to come
	Message Kind = 17 // the last piece of a message
	Data    Kind = 18 // stdin, stdout, a file or a connection's bytes
	Stderr  Kind = 19
	End     Kind = 20 // no more Data
	Resize  Kind = 21 // a Size as JSON
	Notice  Kind = 22 // text for whoever runs commands now
	Refused Kind = 23 // in place of all else: the request's Ticket is no good, so nothing was done
)

// Places in the container.
const (
	Root        = "/.hutch"
	Program     = Root + "/guest"
	BootFile    = Root + "/boot.json"
	Roots       = Root + "/roots.pem" // the public roots, as the host has them
	RunDir      = Root + "/run"       // a tmpfs
	Socket      = RunDir + "/socket"  // where the guest listens for hosts; only its user and root can open it
	VarDir      = Root + "/var"       // in the container's layer
	RoomRequest = VarDir + "/knock"   // a host that cannot get in writes this, and the guest makes room
	Bundle      = RunDir + "/ca-bundle.pem"
	AptConf     = RunDir + "/apt.conf"

	// TempDir is on disk, for temporary files that are too large for /tmp. It is not under
	// Root, because many tools pass over any path that has a hidden directory in it.
	TempDir = "/var/hutch-tmp"

	// ProxyAddr is where the guest accepts proxy clients.
	ProxyAddr = "127.0.0.1:43128"
)

// Boot is the content of BootFile, which the host writes before the container
// first starts.
type Boot struct {
	Version    int      `json:"version"`
	Instance   string   `json:"instance"` // differs between containers
	User       string   `json:"user"`
	ImageEnv   []string `json:"image_env"`
	Entrypoint []string `json:"entrypoint"` // for the guest to start
	ImageDir   string   `json:"image_dir"`  // where the entrypoint starts
	Own        []string `json:"own"`        // mounts that User must be able to write to
	Volatile   string   `json:"volatile"`   // names the directories that a stop empties
	Supervised bool     `json:"supervised"` // the image's own init is PID 1
	Throwaway  bool     `json:"throwaway"`  // exit when the last host has gone
	Proxy      bool     `json:"proxy"`      // serve DNS and ProxyAddr
	Settings   Settings `json:"settings"`

	// Linger is how long a throwaway waits for its owner to come back, if that is
	// longer than usual.
	Linger time.Duration `json:"linger,omitzero"`

	// Held keeps the guest from starting Entrypoint at boot, so that the host can
	// fill the mounts first. The guest starts it at the first OpHello without Hold,
	// or at the first request that needs a process.
	Held bool `json:"held,omitzero"`

	Seeds []Seed `json:"seeds,omitzero"`
	// InLayer has the directories that would be hutch's mounts, but are left as the image has them.
	InLayer []string `json:"in_layer,omitzero"`
	// Capable is as in [Survey].
	Capable []Text `json:"capable,omitzero"`
	// TempDir makes the directory of that name the default TMPDIR, and empties it at each start.
	TempDir bool `json:"temp_dir,omitzero"`
	// HostUser is set if the guest runs as the host's user, who then needs an account.
	HostUser *Owner   `json:"host_user,omitzero"`
	HostDir  *HostDir `json:"host_dir,omitzero"`
	// Project says that the sandbox has a project, whose directory may belong to the host's user.
	Project bool `json:"project,omitzero"`
	// Privileged says that commands have Docker's default privileges.
	Privileged bool `json:"privileged,omitzero"`
	// InitUser is who runs the image's own init, and InitKills says that the container has
	// CAP_KILL for the sake of that init alone.
	InitUser  string `json:"init_user,omitzero"`
	InitKills bool   `json:"init_kills,omitzero"`
}

// Settings are those that change in place.
type Settings struct {
	Env         map[string]Text `json:"env"`
	Workdir     Text            `json:"workdir"`
	IdleTimeout time.Duration   `json:"idle_timeout"`
	Trust       []byte          `json:"trust,omitempty"` // PEM to add to Bundle
}

// Op names an exchange.
type Op string

// What the host asks.
const (
	// OpHello applies Settings, and offers a way out if Egress is set. The
	// guest uses the offer of the host that started the command concerned, or
	// else the newest whose connection is alive. Without Hold, it also starts the
	// image's entrypoint if that has not started, and waits for it.
	OpHello Op = "hello"
	OpPing  Op = "ping"
	// OpBusy replies whether anything that a caller started still runs.
	OpBusy Op = "busy"
	// OpFlush writes the sessions to VarDir.
	OpFlush Op = "flush"
	// OpFreeze stops every process of the container but the guest's own, writes
	// the sessions as OpFlush does, and replies. The processes go on when the stream
	// closes, for whatever reason. Until then, requests that would start a process or
	// change a file wait, unless they have System set. Freezes may overlap. An image's
	// own init cannot be stopped, and neither is what the engine starts after the reply.
	//
	// The host sends an empty Data frame every FreezeHeartbeat. After FreezeTimeout
	// without one, or when the guest is told to stop, the guest ends the freeze with
	// a second Reply, which has an Error. To learn that the freeze held throughout,
	// the host sends End: the guest ends the freeze with a second Reply that has none.
	OpFreeze Op = "freeze"

	// OpRun runs Command. The host sends stdin as Data and End, and Resize.
	// The guest sends Data and Stderr, then a Reply with Exit. Closing the
	// stream before that ends the command.
	OpRun Op = "run"
	// OpStart runs Command as a job, and replies with one entry in Jobs.
	OpStart Op = "start"

	OpSessions Op = "sessions" // replies with the Sessions that have begun
	// OpReset forgets the state of Command's Session, so that its next command begins it anew.
	OpReset Op = "reset"

	OpJobs   Op = "jobs"   // replies with all Jobs, or the one named
	OpLog    Op = "log"    // sends Data and End, with a Reply of the Offset first and after each gap
	OpWait   Op = "wait"   // replies with the job once it has ended
	OpKill   Op = "kill"   // replies once all of the job's processes are gone
	OpInput  Op = "input"  // takes Data and End, and then replies
	OpResize Op = "resize" // takes Size
	// OpSignalJob sends Signal, as Linux numbers it, to the job's process group.
	OpSignalJob Op = "signal"

	OpRead   Op = "read"  // replies, then Data and End
	OpWrite  Op = "write" // takes Data and End, and then replies
	OpStat   Op = "stat"  // replies with one entry in Files
	OpList   Op = "list"  // replies with Files in batches, the last of them empty
	OpMove   Op = "move"
	OpRemove Op = "remove"
	OpPack   Op = "pack"   // sends a tar archive as Data, and End
	OpUnpack Op = "unpack" // takes a tar archive as Data and End, and then replies
	// OpMkdirAll makes the directory Path and its parents, unless they exist.
	OpMkdirAll Op = "mkdir"
	// OpCopy copies what is in the directory Path into the directory To, exactly,
	// and then replies. It needs System. Closing the stream stops it, as it does OpUnpack.
	// Both put what they could not keep in the Reply's Notices; OpPack sends Notice frames.
	OpCopy Op = "copy"

	// OpDial connects to Port on loopback, replies, and then carries the
	// connection as Data and End.
	OpDial Op = "dial"
)

// What the guest asks. OpProxy and OpDirect carry a connection at once, with
// no Reply, and the host may send Notice frames in it.
const (
	OpProxy  Op = "proxy"  // a client of ProxyAddr
	OpDirect Op = "direct" // a client that dialled Host and Port
	OpPorts  Op = "ports"  // replies with the Ports on which to accept clients of Host
)

// A Ticket is a number that is good for one request. The Reply to OpHello and to OpRun
// has a new one. A host that does not know whether a request arrived can send it again
// with the same ticket, and the guest carries it out at most once. An older guest gives
// no tickets, and would ignore one. Unused tickets outlast an orderly stop.
type Ticket uint64

// Request opens a stream. Op says which other fields matter.
type Request struct {
	Op       Op        `json:"op"`
	Settings *Settings `json:"settings,omitzero"`
	Egress   bool      `json:"egress,omitzero"`
	Hold     bool      `json:"hold,omitzero"` // OpHello neither starts nor waits for the entrypoint
	Command  *Command  `json:"command,omitzero"`
	Ticket   Ticket    `json:"ticket,omitzero"`

	Job        string `json:"job,omitzero"`
	Offset     int64  `json:"offset,omitzero"` // from the end if negative
	Follow     bool   `json:"follow,omitzero"`
	CloseStdin bool   `json:"close_stdin,omitzero"`
	Size       *Size  `json:"size,omitzero"`

	Path Text `json:"path,omitzero"` // relative to the default session's directory
	// To is where OpMove moves Path. For OpUnpack it is the name that the tree
	// takes inside Path, if Path is a directory.
	To        Text `json:"to,omitzero"`
	Recursive bool `json:"recursive,omitzero"`
	// System acts with the guest's rights, not the user's, and keeps owners.
	System bool   `json:"system,omitzero"`
	Clear  bool   `json:"clear,omitzero"` // OpUnpack first empties Path
	Keep   bool   `json:"keep,omitzero"`  // OpUnpack and OpCopy add only what the destination lacks
	Skip   []Text `json:"skip,omitzero"`  // paths under Path to leave alone
	// KeepTop makes OpUnpack leave the owner and mode of Path itself as they are.
	KeepTop bool `json:"keep_top,omitzero"`
	// Owner, if set, gets all that OpCopy makes.
	Owner *Owner `json:"owner,omitzero"`
	Paths []Text `json:"paths,omitzero"`

	Host string `json:"host,omitzero"`
	Port int    `json:"port,omitzero"`

	WorkTree WorkTree `json:"work_tree,omitzero"`

	Stateless
}

// Command is something to run in a session.
type Command struct {
	Session Text   `json:"session"`
	Script  Text   `json:"script,omitzero"`
	Argv    []Text `json:"argv,omitzero"`

	// These hold for one command, and the session learns nothing about them.
	Dir   Text            `json:"dir,omitzero"`
	User  string          `json:"user,omitzero"`
	Env   map[string]Text `json:"env,omitzero"`
	Unset []string        `json:"unset,omitzero"`

	Stdin    bool  `json:"stdin,omitzero"`
	Merge    bool  `json:"merge,omitzero"`    // stderr is stdout
	Terminal *Size `json:"terminal,omitzero"` // with no Script or Argv, an interactive shell

	Timeout     time.Duration `json:"timeout,omitzero"`
	DetachAfter time.Duration `json:"detach_after,omitzero"` // then it becomes a job
	SaveOver    int64         `json:"save_over,omitzero"`    // output longer than this is kept in a file
}

// Size is a terminal's size.
type Size struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Reply answers a Request.
type Reply struct {
	Error   *Error   `json:"error,omitzero"`
	Notices []string `json:"notices,omitzero"`
	Exit    *Exit    `json:"exit,omitzero"`
	Ticket  Ticket   `json:"ticket,omitzero"`
	Jobs    []Job    `json:"jobs,omitzero"`
	Files   []File   `json:"files,omitzero"`
	Offset  int64    `json:"offset,omitzero"`
	Busy    bool     `json:"busy,omitzero"`
	Ports   []int    `json:"ports,omitzero"`
	// NeedsAddress, from OpHello, asks the host to run "guest address" on the container's network.
	NeedsAddress bool `json:"needs_address,omitzero"`

	Sessions []Session `json:"sessions,omitzero"`
	Survey   *Survey   `json:"survey,omitzero"`
	Measures *Measures `json:"measures,omitzero"`
	Usage    *Usage    `json:"usage,omitzero"`

	Outcome
}

// Exit is how a command ended.
type Exit struct {
	Code     int    `json:"code"`
	Dir      Text   `json:"dir"`
	TimedOut bool   `json:"timed_out,omitzero"`
	Job      string `json:"job,omitzero"`   // it has not ended, and goes on as this job
	Saved    string `json:"saved,omitzero"` // the file that holds its output
	Cost
}

// Session describes a session.
type Session struct {
	Name Text `json:"name"`
	Dir  Text `json:"dir"`
}

// Job describes a job.
type Job struct {
	ID       string    `json:"id"`
	Session  Text      `json:"session"`
	Command  Text      `json:"command"` // its start, if it is long
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	Code     int       `json:"code,omitzero"`
	TimedOut bool      `json:"timed_out,omitzero"`
	Terminal bool      `json:"terminal,omitzero"`
	LogSize  int64     `json:"log_size"`
	Cost               // once it has ended
}

// File describes a file.
type File struct {
	Name    Text        `json:"name"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"mode"`
	ModTime int64       `json:"mtime"` // Unix nanoseconds
}
