//go:build linux

package daemon

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// preparedFile says that prepare has run since the container started, and holds its notices.
const preparedFile = wire.RunDir + "/prepared"

// prepare makes a container that has just started fit for its user. The first of the
// guest's processes that is root does it. A step that fails shows when its result is used.
func prepare(boot wire.Boot) {
	if os.Geteuid() != 0 {
		return
	}
	if lock, err := os.Open(wire.RunDir); err == nil {
		defer lock.Close()
		syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
	}
	if exists(preparedFile) {
		return
	}
	os.MkdirAll(wire.VarDir, 0o711)
	notices := makeStartable(boot.Capable)
	if boot.HostUser == nil {
		notices = append(notices, unpackSeeds(boot)...)
	} else {
		proc.ReadAccounts().Ensure(*boot.HostUser, "/root", cmp.Or(lookPath("bash", defaultPath), "/bin/sh"))
	}
	defer os.WriteFile(preparedFile, []byte(strings.Join(notices, "\x00")), 0o644)
	if boot.Proxy {
		os.WriteFile("/etc/resolv.conf", []byte("nameserver 127.0.0.1\n"), 0o644)
	}
	if boot.TempDir {
		tree.Empty(wire.TempDir, nil)
		makeTempDir(wire.TempDir)
	}
	if boot.HostDir != nil || boot.Project {
		trustEveryRepository()
	}
	user, err := proc.Lookup(boot.User)
	if err != nil {
		return
	}
	if user.UID == 0 || os.Getpid() == 1 && boot.InitUser == "" {
		os.Chmod(wire.RunDir, 0o711)
		os.Chmod(wire.VarDir, 0o711)
	}
	for _, dir := range boot.InLayer {
		prepareInLayer(boot, user, dir)
	}
	for _, dir := range boot.Own {
		prepareMount(boot, user, dir)
	}
	makeUserDirs(boot)
}

// preparedNotices returns what prepare had to say.
func preparedNotices() []string {
	text, _ := os.ReadFile(preparedFile)
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 })
}

// prepareMount lets the user work in one of hutch's own mounts.
func prepareMount(boot wire.Boot, user proc.User, dir string) {
	switch {
	case dir == "/home":
		grant(user, dir, 0o5, 0o755)
	case dir == "/root" && user.UID == 0:
		giveToRoot(dir, boot.Privileged)
	case dir == "/root" && homeOf(user, boot) != dir || user.UID == 0:
	case isTmpfs(dir):
		os.Chown(dir, int(user.UID), int(user.GID))
	default:
		// It may be the host user's, who must not lose it. Its parent is private.
		grant(user, dir, 0o7, 0o777)
	}
}

// prepareInLayer does the same for a directory that is left as the image has it, or lacks it.
func prepareInLayer(boot wire.Boot, user proc.User, dir string) {
	switch {
	case filepath.Base(dir) == "tmp":
		makeTempDir(dir)
	case dir == "/workspace" && (!exists(dir) || isEmpty(dir)):
		os.Mkdir(dir, 0o755)
		os.Chown(dir, int(user.UID), int(user.GID))
	default:
		os.Mkdir(dir, 0o755)
	}
	if boot.HostUser != nil && (dir == "/root" || dir == "/workspace") {
		grant(user, dir, 0o7, 0o777)
	}
}

// giveToRoot makes root the owner of a home that the host's user has made, since pip and
// others distrust one that is not their user's. The host's user can still write there,
// through the group, except in a sandbox that can run sshd, which refuses such a home.
func giveToRoot(home string, strict bool) {
	var stat syscall.Stat_t
	if syscall.Stat(home, &stat) != nil || stat.Uid == 0 || os.Chown(home, 0, -1) != nil {
		return
	}
	if strict {
		syscall.Chmod(home, stat.Mode&0o7755|0o050)
	} else {
		syscall.Chmod(home, stat.Mode&0o7777|0o070)
	}
}

// trustEveryRepository is for git before 2.38, which reads safe.directory from files alone.
func trustEveryRepository() {
	const file, setting = "/etc/gitconfig", "\n[safe]\n\tdirectory = *\n"
	if old, _ := os.ReadFile(file); !strings.Contains(string(old), setting) {
		os.WriteFile(file, append(old, setting...), 0o644)
	}
}

// makeTempDir makes a directory for everyone's files, if it is missing.
func makeTempDir(dir string) {
	if !exists(dir) && os.MkdirAll(dir, 0o755) == nil {
		syscall.Chmod(dir, 0o1777)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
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
