//go:build linux

package daemon

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

type env = map[string]wire.Text

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// unattended keeps programs from waiting for a person.
func unattended() env {
	return env{
		"PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "SYSTEMD_PAGER": "cat",
		"EDITOR": "true", "VISUAL": "true", "GIT_EDITOR": "true",
		"GIT_TERMINAL_PROMPT": "0", "DEBIAN_FRONTEND": "noninteractive",
	}
}

// commandDefaults are the variables that a command has unless the image or the user sets them.
func commandDefaults(boot wire.Boot, givesFiles bool) env {
	// Mounted directories belong to the host's user, whom git does not know. This is the
	// variable of git -c, which leaves GIT_CONFIG_COUNT and its kin to images and users.
	git := wire.Text("'safe.directory=*'")
	if givesFiles {
		// git would take a file whose owner changes in the middle of a rebase for an edited one.
		git += " 'core.checkStat=minimal' 'core.trustctime=false'"
	}
	e := env{"GIT_CONFIG_PARAMETERS": git}
	if boot.TempDir {
		e["TMPDIR"] = wire.TempDir
	}
	// Naming a locale that the C library lacks would make programs complain.
	musl, _ := filepath.Glob("/lib/ld-musl-*")
	if musl != nil || exists("/usr/lib/locale/C.utf8") || exists("/usr/lib/locale/C.UTF-8") {
		e["LANG"] = "C.UTF-8"
	}
	return e
}

// commandEnvLocked is what a command of the user's starts with, before any profile.
func (d *daemon) commandEnvLocked(user proc.User) env {
	return userEnv(user, d.defaults, d.baseEnv, d.settings.Env)
}

// unattendedLocked is unattended, without what the image has set on purpose.
func (d *daemon) unattendedLocked() env {
	e := unattended()
	maps.DeleteFunc(e, func(name string, _ wire.Text) bool {
		_, set := d.baseEnv[name]
		return set
	})
	return e
}

// identity is the variables that name a user.
func identity(user proc.User) env {
	e := env{"HOME": wire.Text(cmp.Or(user.Home, "/"))}
	if user.Name != "" {
		e["USER"], e["LOGNAME"] = wire.Text(user.Name), wire.Text(user.Name)
	}
	return e
}

// userEnv lays the layers over what every process of the user starts with.
func userEnv(user proc.User, layers ...env) env {
	hostname, _ := os.Hostname()
	e := env{"PATH": defaultPath, "HOSTNAME": wire.Text(hostname)}
	maps.Copy(e, identity(user))
	for _, layer := range layers {
		maps.Copy(e, layer)
	}
	return e
}

func parseEnv(entries []string) env {
	e := env{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			e[name] = wire.Text(value)
		}
	}
	return e
}

func formatEnv(e env) (entries []string) {
	for name, value := range e {
		entries = append(entries, name+"="+string(value))
	}
	return entries
}

// lookPath finds a program as a shell would, or returns "".
func lookPath(name string, path wire.Text) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, dir := range filepath.SplitList(string(path)) {
		file := filepath.Join(dir, name)
		if info, err := os.Stat(file); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return file
		}
	}
	return ""
}

// findShell returns the path of bash or sh, or "".
func (d *daemon) findShell(bash bool) string {
	d.mu.Lock()
	path := "/bin:/usr/bin:/usr/local/bin:" + d.baseEnv["PATH"]
	d.mu.Unlock()
	if !bash {
		return lookPath("sh", path)
	}
	file := lookPath("bash", path)
	if target, _ := os.Readlink(file); filepath.Base(target) == "busybox" {
		return "" // ash under another name
	}
	return file
}
