package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
)

// hermes is what a Hermes configuration says beyond the fields of a Config.
type hermes struct {
	home       string
	env        *hostenv.Env
	sandboxDir string
	sharedKey  string
	// credentials are relative to home.
	credentials    []string
	externalSkills []string
}

func (l *Loaded) readHermes(root value, path string) (err error) {
	h := &hermes{home: hermesHome(path)}
	c := &l.config
	c.EnvFile = filepath.Join(h.home, ".env")
	if h.env, err = hostenv.Load(c.EnvFile); err != nil {
		return err
	}
	l.hermes, root.source.expand = h, h.expand
	h.sandboxDir = filepath.Join(h.home, "sandboxes")
	c.Profile = "hermes:" + h.home
	c.Defaults = hutch.Defaults{
		Image:   "nousresearch/hermes-sandbox:desktop",
		Workdir: "/root",
		CPUs:    1,
		Memory:  5120 << 20,
		Disk:    51200 << 20,
	}
	// To Hermes a key that is left out is off, so deleting one must take its
	// mount or privilege away from a sandbox that has it.
	c.Volumes, c.ExtraArgs, c.Env = []string{}, []string{}, map[string]string{}
	c.MountCWD, c.HostUser, c.SnapCompat = new(false), new(false), new(false)
	c.Persist, c.Network = new(true), hutch.NetworkOpen

	sections, err := lastOfEach(root)
	if err != nil {
		return err
	}
	for _, k := range keys(&hutch.Config{}) {
		if v, ok := sections[fold(k.name)]; ok && inHutchShape(k, v) {
			l.noticef("%v", v.errorf("ignored, because this file is Hermes's; set it under terminal: or with a HUTCH_* variable"))
		}
	}
	if err := l.readTerminal(sections["terminal"]); err != nil {
		return err
	}
	skills := []key{{name: "external_dirs", read: list(&h.externalSkills, nil, anyItem)}}
	if err := readSome(sections["skills"], skills); err != nil {
		return err
	}
	return l.readProxy(sections["proxy"])
}

// hermesHome returns the home that a file configures, with symlinks resolved.
func hermesHome(path string) string {
	dir := filepath.Dir(path)
	if named := os.Getenv("HERMES_HOME"); named != "" && filepath.Base(path) != "config.yaml" {
		if abs, err := absolute(named, ""); err == nil {
			dir = abs
		}
	}
	return resolve(dir)
}

// resolve follows the symlinks in as much of path as exists.
func resolve(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// expand fills in ${NAME} and ${env:NAME}, as Hermes does in its file. A name
// with no value stays as it is written.
func (h *hermes) expand(text string) string {
	var b strings.Builder
	for b.Len() < budget {
		before, after, _ := strings.Cut(text, "${")
		name, rest, closed := strings.Cut(after, "}")
		if !closed {
			break
		}
		b.WriteString(before)
		b.WriteString(cmp.Or(h.env.Get(strings.TrimPrefix(name, "env:")), "${"+name+"}"))
		text = rest
	}
	return b.String() + text
}

// lastOfEach returns a map's values by folded key. As in Hermes, the last of a
// repeated key counts. v may be the zero value.
func lastOfEach(v value) (map[string]value, error) {
	if v.node == nil {
		return nil, nil
	}
	entries, err := v.entries()
	values := map[string]value{}
	for _, e := range entries {
		values[fold(e.name)] = e.named(e.name)
	}
	return values, err
}

// readSome reads the table's keys from a section, and ignores its others.
func readSome(section value, table []key) error {
	values, err := lastOfEach(section)
	for _, k := range table {
		if v, ok := values[fold(k.name)]; ok && err == nil && !v.missing() {
			err = k.read(v)
		}
	}
	return err
}

func (l *Loaded) readTerminal(section value) error {
	c, h := &l.config, l.hermes
	var cwd string
	shared := true
	megabytes := func(text string) (int64, error) { return parseSize(text, "m") }
	skip := func(err error) { l.noticef("%v (skipped)", err) }
	table := []key{
		{name: "cwd", read: one(&cwd, asIs)},
		{name: "timeout", read: one(&c.Timeout, ParseDuration)},
		{name: "sandbox_dir", read: hostPath(&h.sandboxDir)},
		{name: "docker_image", read: one(&c.Image, asIs)},
		{name: "container_cpu", read: one(&c.CPUs, ParseCPUs)},
		{name: "container_memory", read: one(&c.Memory, megabytes)},
		{name: "container_disk", read: one(&c.Disk, megabytes)},
		{name: "container_persistent", read: one(&c.Persist, statedBool)},
		{name: "docker_volumes", read: list(&c.Volumes, nil, volume)},
		{name: "docker_mount_cwd_to_workspace", read: one(&c.MountCWD, statedBool)},
		{name: "docker_env", read: dictionary(&c.Env, hostenv.CheckName, skip)},
		{name: "docker_forward_env", read: list(&c.ForwardEnv, words, anyItem)},
		{name: "env_passthrough", read: list(&c.PassthroughEnv, words, anyItem)},
		{name: "credential_files", read: list(&h.credentials, nil, anyItem)},
		{name: "docker_network", read: one(&c.Network, ParseNetwork)},
		{name: "docker_extra_args", read: extraArgs(&c.ExtraArgs)},
		{name: "docker_shm_size", read: one(&c.ShmSize, ParseSize)},
		{name: "docker_run_as_host_user", read: one(&c.HostUser, statedBool)},
		{name: "docker_snap_compat", read: one(&c.SnapCompat, statedBool)},
		{name: "docker_persist_across_processes", read: one(&shared, ParseBool)},
		{name: "docker_shared_container_key", read: one(&h.sharedKey, asIs)},
	}
	values, err := lastOfEach(section)
	if err != nil {
		return err
	}
	for _, k := range table {
		v, written := values[fold(k.name)]
		delete(values, fold(k.name))
		name := "TERMINAL_" + strings.ToUpper(k.name)
		switch {
		case written && k.name == "docker_shm_size" && (v.missing() || v.node.Content == nil && clean(v.node.Value) == ""):
			c.ShmSize = hutch.Unlimited
		case written && !v.missing() && !(k.name == "cwd" && isNoCWD(v.node.Value)):
			err = k.read(v)
		case k.name == "docker_image" && h.env.Get(name+"_PINNED") == "0":
			// Hermes has exported its own default, which nobody chose.
			c.Defaults.Image = cmp.Or(h.env.Get(name), c.Defaults.Image)
		case k.name != "env_passthrough" && k.name != "credential_files" && h.env.Get(name) != "":
			err = k.read(variable(name, h.env.Get(name)))
		}
		if err != nil {
			return err
		}
	}
	l.noticeNearMisses(values, table)

	c.Timeout = max(c.Timeout, 0) // to Hermes, 0 is the default
	c.Throwaway = !shared
	if h.sharedKey != "" {
		c.SharedKey = "hermes:" + h.sharedKey
	}
	c.ForwardEnv = l.validNames("docker_forward_env", c.ForwardEnv)
	c.PassthroughEnv = l.validNames("env_passthrough", c.PassthroughEnv)
	return l.placeCWD(cwd)
}

// noticeNearMisses points out unread keys that look like slips for read ones.
func (l *Loaded) noticeNearMisses(unread map[string]value, table []key) {
	first := len(l.Notices)
	for name, v := range unread {
		if near, distance := nearest(name, keyNames(table)); distance <= 2 && len(name) > 5 {
			l.noticef("%v", v.errorf("ignored; did you mean %q?", near))
		}
	}
	slices.Sort(l.Notices[first:])
}

// validNames drops what is not a variable's name, as Hermes does.
func (l *Loaded) validNames(key string, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		err := hostenv.CheckName(name)
		if err != nil {
			l.noticef("terminal.%s: %v (skipped)", key, err)
		}
		return err != nil
	})
}

func isNoCWD(cwd string) bool { return slices.Contains([]string{"", ".", "auto", "cwd"}, clean(cwd)) }

// placeCWD decides whether Hermes's cwd is on the host or in the sandbox. Its
// other backends share the key, so it often holds a host path that has no use.
func (l *Loaded) placeCWD(cwd string) error {
	c := &l.config
	if isNoCWD(cwd) {
		return nil
	}
	hasPrefix := func(s string, prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(s, p) })
	}
	onHost := !hasPrefix(cwd+"/", "/", "~/") || hasPrefix(cwd, "/home/", "/Users/")
	if *c.MountCWD {
		dir, err := absolute(cwd, "")
		if err != nil {
			return err
		}
		if onHost || isDir(dir) && !hasPrefix(cwd+"/", "/workspace/", "/root/") {
			c.HostDir = dir
			return nil
		}
		c.MountCWD = new(false)
		l.noticef("terminal.cwd (%s) is a path in the sandbox, so no host directory is mounted; remove it to mount the current one", cwd)
	}
	if !onHost {
		c.Workdir = cwd
	}
	return nil
}

// locate points c at the directory where Hermes keeps the files of c.Name.
func (h *hermes) locate(c *hutch.Config) {
	if !*c.Persist {
		return
	}
	id, tag := cutTag(c.Name)
	// Under a shared key, Hermes calls its default sandbox by another name.
	if shared := "shared:" + h.sharedKey; h.sharedKey != "" && (id == "default" || id == shared) {
		c.Name, id = "default"+tag, shared
	}
	c.Defaults.PersistDir = filepath.Join(h.sandboxDir, "docker", hermesDirName(id))
}

// cutTag splits a final "@" and 12 hex digits from a name. The plug-in adds
// them to have several containers over one task's files.
func cutTag(name string) (id, tag string) {
	i := len(name) - 13
	if i > 0 && name[i] == '@' && strings.Trim(name[i+1:], "0123456789abcdef") == "" {
		return name[:i], name[i:]
	}
	return name, ""
}

// hermesDirName is Hermes's directory name for a task id.
func hermesDirName(id string) string {
	safe := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, id)
	if safe == id && len(id) <= 128 && !strings.HasSuffix(id, ".") {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s-%x", cmp.Or(strings.Trim(safe[:min(len(safe), 115)], "._"), "task"), sum[:6])
}
