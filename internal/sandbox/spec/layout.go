package spec

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// Covered lists the directories that hutch's layout mounts over.
var Covered = []string{homeDir, workspaceDir, "/home", "/tmp", "/var/tmp", "/run"}

// Content says what an image has at one of the Covered directories.
type Content string

// The kinds of content.
const (
	Empty Content = ""      // nothing, or an empty directory
	Small Content = "small" // few enough files to copy into memory at each start
	Large Content = "large"
	Other Content = "other" // a link, or a file
)

// addLayout adds hutch's own mounts wherever the user's have left room. A mount in memory
// that would hide files of the image's, which cannot be copied into it, is left out.
func (p *Plan) addLayout(in Input) {
	if in.Settings.Layout == LayoutImage {
		return
	}
	// The engines add noexec unless exec is written.
	own := []engine.Mount{p.forUser(tmpfs(homeDir, "exec", "1g"), in), p.forUser(tmpfs(workspaceDir, "exec", "10g"), in), p.forUser(tmpfs("/home", "exec", "1g"), in)}
	if in.Settings.Persistent() {
		own = []engine.Mount{persistent("home", homeDir, in), persistent("workspace", workspaceDir, in)}
	}
	run := tmpfs("/run", "noexec", "64m")
	if p.Supervised {
		run = p.forUser(tmpfs("/run", "exec", "64m"), in)
	}
	add := func(list *[]engine.Mount, mounts ...engine.Mount) {
		for _, m := range mounts {
			switch {
			case m.Kind != engine.Tmpfs || p.canCover(m.Target, in):
				if p.add(m) {
					*list = append(*list, m)
				}
			case p.Spec.ReadOnly:
				p.add(engine.Mount{Kind: engine.Volume, Target: m.Target}) // which the engine fills from the image
			}
		}
	}
	add(&p.Own, own...)
	add(&p.Scratch, tmpfs("/tmp", "exec", "512m"), tmpfs("/var/tmp", "noexec", "256m"), run)
}

// canCover reports whether a mount in memory at target can show all that the image has there.
func (p *Plan) canCover(target string, in Input) bool {
	content := in.Contents[target]
	switch {
	case in.Contents == nil:
		return false
	case p.Spec.User == rootUser || content == Empty:
		return content == Empty || content == Small
	case p.Supervised && target == "/run":
		return true // the init needs it to be its user's, and no root process comes first
	}
	// A guest that is not root can fill only the mounts that are its own.
	return content == Small && value(in.Settings.HostUser) && slices.Contains([]string{homeDir, workspaceDir}, target)
}

func persistent(name, target string, in Input) engine.Mount {
	if in.VolumePrefix != "" {
		return engine.Mount{Kind: engine.Volume, Source: in.VolumePrefix + "-" + name, Target: target}
	}
	m := engine.Mount{Kind: engine.Bind, Source: filepath.Join(in.Settings.PersistDir, name), Target: target}
	if in.Facts.SELinux {
		m.Options = []string{"z"}
	}
	return m
}

func tmpfs(target, exec, size string) engine.Mount {
	return engine.Mount{Kind: engine.Tmpfs, Target: target, Options: []string{exec, "nosuid", "size=" + size}}
}

// forUser fits a tmpfs to the user who works in it. It takes its mode from the directory
// that it covers, 0700 for /root, and under host_user no root process runs to change that.
func (p *Plan) forUser(m engine.Mount, in Input) engine.Mount {
	if uid, gid, _ := strings.Cut(p.User, ":"); value(in.Settings.HostUser) && uid != "0" {
		m.Options = append(m.Options, "uid="+uid, "gid="+gid)
	}
	if in.Settings.Privileges == PrivilegesDocker {
		m.Options[slices.Index(m.Options, "nosuid")] = "suid"
	}
	return m
}

// Persistent reports whether /root and /workspace outlive the container.
func (s Settings) Persistent() bool { return *cmp.Or(s.Persist, new(true)) && s.Layout != LayoutImage }
