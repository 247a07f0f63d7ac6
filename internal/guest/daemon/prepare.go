//go:build linux

package daemon

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// prepare makes a container's fresh mounts fit for its user. Every step is
// safe to repeat, and one that fails shows when its directory is used.
func prepare(boot wire.Boot) {
	const prepared = wire.RunDir + "/prepared"
	if _, err := os.Stat(prepared); err == nil || os.Geteuid() != 0 {
		return
	}
	defer os.WriteFile(prepared, nil, 0o600)
	if boot.Proxy {
		os.WriteFile("/etc/resolv.conf", []byte("nameserver 127.0.0.1\n"), 0o644)
	}
	user, err := proc.Lookup(boot.User)
	if err != nil {
		return
	}
	if os.Getpid() == 1 || user.UID == 0 {
		os.Chmod(wire.RunDir, 0o711)
		os.Chmod(wire.VarDir, 0o711)
	}
	home := homeOf(user, boot)
	for _, dir := range boot.Own {
		switch {
		case dir == "/home":
			grant(user, dir, 0o5, 0o755)
		case dir == "/root" && home != dir || user.UID == 0:
		case isTmpfs(dir):
			os.Chown(dir, int(user.UID), int(user.GID))
		default:
			// It may be the host user's, who must not lose it. Its parent is private.
			grant(user, dir, 0o7, 0o777)
		}
	}
	makeUserDirs(boot)
}

// grant gives dir the permissions in perm if it is empty, or if the user lacks the
// rights in need. Otherwise dir keeps its mode, which may have been restored.
func grant(user proc.User, dir string, need, perm uint32) {
	var stat syscall.Stat_t
	if syscall.Stat(dir, &stat) != nil || need == 0o7 && stat.Uid == user.UID {
		return
	}
	rights := stat.Mode
	if stat.Uid == user.UID {
		rights >>= 6
	} else if stat.Gid == user.GID || slices.Contains(user.Groups, stat.Gid) {
		rights >>= 3
	}
	if rights&need != need || isEmpty(dir) {
		syscall.Chmod(dir, stat.Mode&0o7000|perm)
	}
}

func isEmpty(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return err == io.EOF
}

func homeOf(user proc.User, boot wire.Boot) string {
	return string(userEnv(user, parseEnv(boot.ImageEnv), boot.Settings.Env)["HOME"])
}

// makeUserDirs makes the user's home and working directory, if they are missing.
func makeUserDirs(boot wire.Boot) {
	if user, err := proc.Lookup(boot.User); err == nil {
		home := homeOf(user, boot)
		makeDirFor(user, home)
		makeDirFor(user, expandHome(string(boot.Settings.Workdir), home))
	}
}

func isTmpfs(path string) bool {
	const magic = 0x01021994
	var fs syscall.Statfs_t
	return syscall.Statfs(path, &fs) == nil && fs.Type == magic
}

// makeDirFor makes dir, if it is missing, and gives it to the user.
func makeDirFor(user proc.User, dir string) {
	if !filepath.IsAbs(dir) || dir == "/nonexistent" {
		return
	}
	if _, err := os.Lstat(dir); err != nil && os.MkdirAll(dir, 0o755) == nil {
		os.Lchown(dir, int(user.UID), int(user.GID))
	}
}

func expandHome(path, home string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}
