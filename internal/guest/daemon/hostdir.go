//go:build linux

package daemon

import (
	"os"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/watch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// newGiver returns nil if what commands make in the host's directory is its user's
// already. Where the engine maps root to that user, the directory looks like root's.
func newGiver(boot wire.Boot) *watch.Giver {
	var stat syscall.Stat_t
	user, err := proc.Lookup(boot.User)
	dir := boot.HostDir
	if dir == nil || err != nil || user.UID != 0 || syscall.Stat(dir.Target, &stat) != nil || stat.Uid == 0 {
		return nil
	}
	g := &watch.Giver{Root: dir.Target, Skip: wire.Strings(dir.Skip), UID: int(stat.Uid), GID: int(stat.Gid)}
	if dir.Owner != nil {
		g.UID, g.GID = dir.Owner.UID, dir.Owner.GID
	}
	// The file dates from the container's first start, so what a crash has left is given away too.
	firstStart := wire.VarDir + "/started-" + boot.Instance
	if !exists(firstStart) {
		os.WriteFile(firstStart, nil, 0o644)
	}
	info, err := os.Stat(firstStart)
	if err != nil {
		return nil
	}
	g.Since = info.ModTime()
	return g
}
