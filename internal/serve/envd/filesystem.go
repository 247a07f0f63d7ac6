package envd

import (
	"cmp"
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// maxPath is Linux's.
const maxPath = 4096

func checkPaths(paths ...string) error {
	for _, path := range paths {
		if path == "" || len(path) > maxPath || strings.ContainsRune(path, 0) {
			return failf(invalidArgument, "%.100q is not a path: one cannot be empty, hold a NUL byte or be over %d bytes", path, maxPath)
		}
	}
	return nil
}

type entryInfo struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitzero"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          fs.FileMode       `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitzero"`
	Metadata      map[string]string `json:"metadata,omitzero"`
}

// describe gives a link the type and mode of what it leads to, as envd does.
func describe(e *wire.Entry) *entryInfo {
	if e == nil {
		return nil
	}
	mode := e.Mode
	if e.TargetMode != nil {
		mode = *e.TargetMode
	}
	types := map[fs.FileMode]string{0: "FILE_TYPE_FILE", fs.ModeDir: "FILE_TYPE_DIRECTORY", fs.ModeSymlink: "FILE_TYPE_SYMLINK"}
	return &entryInfo{
		Name: string(e.Name), Type: types[mode.Type()], Path: string(e.Path), Size: e.Size,
		Mode: mode.Perm(), Permissions: e.Mode.String(), Owner: e.Owner, Group: e.Group,
		ModifiedTime: time.Unix(0, e.ModTime).UTC(), SymlinkTarget: string(e.Target), Metadata: e.Labels,
	}
}

// weight is about how much memory an entry takes.
func (e *entryInfo) weight() int {
	if e == nil {
		return 0
	}
	n := 250 + len(e.Name) + len(e.Path) + len(e.Owner) + len(e.Group) + len(e.SymlinkTarget)
	for key, value := range e.Metadata {
		n += 64 + len(key) + len(value)
	}
	return n
}

func onlyEntry(reply *wire.Reply, err error) (*entryInfo, error) {
	if err != nil {
		return nil, err
	} else if len(reply.Entries) != 1 {
		return nil, errBadReply
	}
	return describe(&reply.Entries[0]), nil
}

type pathRequest struct {
	Path  string
	Depth number
}

func (c *call) askEntry(op wire.Op, path, to string) (object, error) {
	if err := checkPaths(path); err != nil {
		return nil, err
	}
	entry, err := onlyEntry(c.ask(wire.Request{Op: op, Path: wire.Text(path), To: wire.Text(to)}))
	return object{"entry": entry}, err
}

func stat(c *call, req *pathRequest) (object, error) {
	reply, err := c.askEntry(wire.OpDescribe, cmp.Or(req.Path, "."), "")
	// files.exists is to be false for a path that goes through a file.
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, failf(notFound, "%v", err)
	}
	return reply, err
}

func makeDir(c *call, req *pathRequest) (object, error) {
	return c.askEntry(wire.OpMakeDir, req.Path, "")
}

func move(c *call, req *struct{ Source, Destination string }) (object, error) {
	if err := checkPaths(req.Destination); err != nil {
		return nil, err
	}
	return c.askEntry(wire.OpRename, req.Source, req.Destination)
}

// remove refuses the empty path, which envd takes for the home directory.
func remove(c *call, req *pathRequest) (object, error) {
	if err := checkPaths(req.Path); err != nil {
		return nil, err
	}
	_, err := c.ask(wire.Request{Op: wire.OpDelete, Path: wire.Text(req.Path)})
	return nil, err
}

func listDir(c *call, req *pathRequest) (object, error) {
	path := cmp.Or(req.Path, ".")
	if err := checkPaths(path); err != nil {
		return nil, err
	}
	entries := []*entryInfo{}
	ask := wire.Request{Op: wire.OpWalk, Path: wire.Text(path), Stateless: wire.Stateless{Depth: int(min(req.Depth, maxPath))}}
	err := c.gather(ask, func(reply *wire.Reply) (size int) {
		for i := range reply.Entries {
			entry := describe(&reply.Entries[i])
			entries, size = append(entries, entry), size+entry.weight()
		}
		return size
	})
	return object{"entries": entries}, err
}
