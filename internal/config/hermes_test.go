package config

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

const hermesFile = `model:
  default: some/model
memory:
  memory_enabled: true
network:
  force_ipv4: false
display: {a: 1, a: 2}
terminal:
  backend: docker
  cwd: .
  timeout: 60
  modal_image: other
  docker_image: debian:12
  container_cpu: 0
  container_memory: 2048
  container_persistent: true
  docker_volumes:
    - /srv/data:/data:ro
  docker_env: {DEBUG: 1, URL: "${BASE}/v1", KEPT: "${UNSET_NAME}"}
  docker_forward_env: '["NPM_TOKEN"]'
  env_passthrough: [EDITOR]
  docker_extra_args: [--pids-limit, 100]
  docker_shm_size: ""
  docker_run_as_host_user: no
  docker_persist_across_processes: false
`

func TestHermes(t *testing.T) {
	h := isolate(t) + "/h"
	write(t, h+"/.env", "BASE=http://a.test\nTERMINAL_TIMEOUT=1\nTERMINAL_CONTAINER_DISK=1\nTERMINAL_DOCKER_NETWORK=false\n")
	t.Setenv("TERMINAL_CONTAINER_DISK", "1024")
	t.Setenv("TERMINAL_CONTAINER_MEMORY", "1")
	t.Setenv("HUTCH_IMAGE", "debian:13")
	l := load(t, h+"/config.yaml", hermesFile)
	equal(t, l.Config("default"), hutch.Config{
		Name: "default", Throwaway: true, Profile: "hermes:" + h, Image: "debian:13", Timeout: time.Minute,
		CPUs: -1, Memory: 2 << 30, Disk: 1 << 30, ShmSize: -1, Network: "none",
		Persist: new(true), MountCWD: new(false), SnapCompat: new(false), Volumes: []string{"/srv/data:/data:ro"},
		Env:        map[string]string{"DEBUG": "1", "URL": "http://a.test/v1", "KEPT": "${UNSET_NAME}"},
		ForwardEnv: []string{"NPM_TOKEN"}, PassthroughEnv: []string{"EDITOR"}, EnvFile: h + "/.env",
		HostUser: new(false), ExtraArgs: []string{"--pids-limit", "100"},
		Defaults: hutch.Defaults{
			Image: "nousresearch/hermes-sandbox:desktop", Workdir: "/root", CPUs: 1, Memory: 5 << 30, Disk: 50 << 30,
			PersistDir: h + "/sandboxes/docker/default",
		},
	})
	wantNotices(t, l.Notices)
	equal(t, l.Config("").Defaults.PersistDir, "")
	if entries, _ := os.ReadDir(h); len(entries) != 2 {
		t.Errorf("loading made files: %v", entries)
	}
}

func TestWhoseFile(t *testing.T) {
	home := isolate(t)
	for text, want := range map[string]bool{
		"terminal:":                         true,
		"model: a\nmemory: {provider: b}":   true,
		"_config_version: 9\nnetwork: none": true,
		"proxy: {enabled: true}":            true,
		"toolsets: [a]\nnew_section: {}":    true,
		"":                                  false,
		"imgae: a":                          false,
		"proxy: true":                       false,
		"memory: {limit: 1g}":               false,
		"image: a\nmodel: b":                false,
		"netwrok: none\nsecurity: high":     false,
	} {
		l := new(Loaded)
		if err := l.readText(text, home+"/c.yaml"); l.Hermes != want || (err == nil) != (want || text == "") {
			t.Errorf("%q: Hermes is %v, with error %v", text, l.Hermes, err)
		}
	}
	equal(t, load(t, home+"/.hermes/profiles/work/config.yaml", "").Hermes, true)
}

func TestHermesMistakes(t *testing.T) {
	path := isolate(t) + "/config.yaml"
	l := load(t, path, "_config_version: 9\nnetwork: none\nterminal:\n  docker_netwrok: false\n  docker_env: {A: [hunter2], B: c}\n  docker_forward_env: [a-b, C]")
	wantNotices(t, l.Notices, ":2: network: ignored", ":5: terminal.docker_env", `did you mean "docker_network"`, `"a-b" is not`)
	equal(t, l.Config("").Env, map[string]string{"B": "c"})
	equal(t, l.Config("").ForwardEnv, []string{"C"})

	_, err := Load(Options{File: write(t, path, "terminal:\n  docker_network: flase")})
	wantError(t, err, ":2: terminal.docker_network")
	t.Setenv("TERMINAL_DOCKER_ENV", `{"A": "hunter2`)
	_, err = Load(Options{File: write(t, path, "terminal:")})
	wantError(t, err, "TERMINAL_DOCKER_ENV: not valid")
}

func TestHermesDirectories(t *testing.T) {
	h := isolate(t)
	l := load(t, h+"/config.yaml", "terminal: {sandbox_dir: ~/boxes, docker_shared_container_key: ' team/workspace '}")
	x := strings.Repeat("x", 129)
	for name, dir := range map[string]string{
		"a_b": "a_b", "a:b": "a_b-6783a31eabf6", "profile:work": "profile_work-ccca98e57b69", "..": "task-5ec1f7e700f3",
		"../../etc": "etc-74ccf3c5b4c1", "name.": "name-f8f47e4731f6", ".hidden": ".hidden", "é😀x": "x-b7d3f543385b",
		x: x[:115] + "-0ec9eb33e745", "default": "shared_team_workspace-51a6672e8d55",
		"a_b@0123456789ab": "a_b", "default@0123456789ab": "shared_team_workspace-51a6672e8d55",
	} {
		equal(t, l.Config(name).Defaults.PersistDir, h+"/boxes/docker/"+dir)
	}
	equal(t, l.Config("shared:team/workspace"), l.Config("default"))
	equal(t, l.Config("default@0123456789ab").Name, "default@0123456789ab")
	equal(t, l.Config("a").SharedKey, "hermes:team/workspace")
}

func TestHermesCWD(t *testing.T) {
	h := isolate(t)
	for text, want := range map[string][2]string{
		"cwd: /srv/app": {"/srv/app", ""},
		"cwd: '~'":      {"~", ""},
		"cwd: /Users/a": {"", ""},
		"cwd: src":      {"", ""},
		"cwd: auto, docker_mount_cwd_to_workspace: true":         {"", ""},
		"cwd: '~', docker_mount_cwd_to_workspace: true":          {"", h},
		"cwd: /workspace/a, docker_mount_cwd_to_workspace: true": {"/workspace/a", ""},
	} {
		c := load(t, h+"/config.yaml", "terminal: {"+text+"}").Config("")
		equal(t, [2]string{c.Workdir, c.HostDir}, want)
	}
	t.Setenv("HUTCH_MOUNT_CWD", "true")
	equal(t, load(t, h+"/config.yaml", "terminal: {cwd: '~', docker_mount_cwd_to_workspace: true}").Config("").HostDir, "")
}

func TestHermesWithoutAFile(t *testing.T) {
	h := isolate(t) + "/h"
	t.Setenv("HERMES_HOME", h)
	_, err := Load(Options{File: h + "/config.yaml"})
	wantError(t, err, "does not exist")

	write(t, h+"/.env", "TERMINAL_DOCKER_IMAGE=next\nTERMINAL_DOCKER_IMAGE_PINNED=0\nTERMINAL_TIMEOUT=7")
	t.Setenv("HUTCH_GUEST", h)
	l, err := Load(Options{File: h + "/config.yaml"})
	if err != nil {
		t.Fatal(err)
	}
	wantNotices(t, l.Notices)
	c := l.Config("default")
	equal(t, []any{c.Image, c.Defaults.Image, c.Timeout}, []any{"", "next", 7 * time.Second})
	equal(t, []any{c.Volumes, c.ExtraArgs, *c.MountCWD, c.Network}, []any{[]string{}, []string{}, false, hutch.NetworkOpen})
}

func TestHermesMounts(t *testing.T) {
	home := isolate(t)
	h := home + "/h"
	write(t, h+"/image_cache/a.png", "")
	write(t, h+"/skills/mail/send/SKILL.md", "\uFEFF---\r\nrequired_credential_files:\r\n- path: token.json\r\n- name: b/c\r\n- auth.json\r\n- link\r\n---\r\n")
	write(t, h+"/skills/prose/SKILL.md", "---\nname: prose\n---\nrequired_credential_files: [not-front-matter]\n")
	write(t, home+"/team/x/SKILL.md", "---\nrequired_credential_files: [token.json, team.json, absent.json]\n---\n")
	for _, rel := range []string{"b/c", "team.json", "token.json"} {
		write(t, h+"/"+rel, "{}")
	}
	if err := os.Symlink(home+"/team", h+"/link"); err != nil {
		t.Fatal(err)
	}
	l := load(t, h+"/config.yaml", "terminal: {credential_files: [auth.json, ../out, /etc/passwd, proxy/ca.key]}\nskills: {external_dirs: [missing, skills, ~/team]}")
	c, notices := l.ForOpen("default")
	var want []string
	for _, rel := range []string{"auth.json", "b/c", "team.json", "token.json"} {
		want = append(want, h+"/"+rel+":/root/.hermes/"+rel)
	}
	equal(t, c.Defaults.CredentialFiles, want)
	wantNotices(t, notices, "../out", "/etc/passwd", "ca.key", `SKILL.md asks for "auth.json"`, `"link"`)
	for _, entry := range []string{h + "/skills:/root/.hermes/skills", h + "/image_cache:/root/.hermes/cache/images",
		h + "/cache/web:/root/.hermes/cache/web", home + "/team:/root/.hermes/external_skills/0"} {
		source, _, _ := strings.Cut(entry, ":")
		if _, err := os.Stat(source); err != nil || !slices.Contains(c.Defaults.ReadOnlyDirs, entry) {
			t.Errorf("%s: %v, in %q", entry, err, c.Defaults.ReadOnlyDirs)
		}
	}
	if c.CredentialFiles != nil || c.ReadOnlyDirs != nil || c.PersistDir != "" {
		t.Errorf("a change in these would be refused: %+v", c)
	}
}

func TestHermesProxy(t *testing.T) {
	h := isolate(t)
	write(t, h+"/.env", "GOOGLE_API_KEY=a\nGITHUB_TOKEN=b\nXAI_API_KEY=\n")
	proxy := func(text string) *Loaded {
		return load(t, h+"/config.yaml", "terminal: {docker_network: true}\nproxy: {"+text+"}")
	}
	equal(t, proxy("enabled: false, extra_allowed_hosts: [a.test]").Config("").Egress, hutch.Egress{})

	l := proxy("enabled: true, extra_allowed_hosts: [a.test], enforce_on_docker: false, upstream_deny_cidrs: null")
	c := l.Config("")
	equal(t, c.Network, hutch.NetworkProxy)
	equal(t, c.Egress, hutch.Egress{Allow: c.Egress.Allow, Secrets: []hutch.Secret{{Env: "GEMINI_API_KEY"}}, Enforce: new(false)})
	for host, want := range map[string]bool{"a.test": true, "api.openai.com": true, "github.com": false, "*.openai.azure.com": false} {
		equal(t, slices.Contains(c.Egress.Allow, host), want)
	}
	wantNotices(t, l.Notices)

	l = proxy("enabled: true, upstream_deny_cidrs: [127.0.0.0/8, 169.254.0.0/16, 10.64.0.0/10, 172.0.0.0/8, 192.168.0.0/16, 100.64.0.0/10, 198.18.0.0/15, '::/0', 203.0.113.7]")
	equal(t, l.Config("").Egress.AllowPrivate, []string{"10.0.0.0/10", "10.128.0.0/9"})
	wantNotices(t, l.Notices, "203.0.113.7/32 is not denied", "10.0.0.0/10, 10.128.0.0/9")

	e := proxy("enabled: true, upstream_deny_cidrs: []").Config("").Egress
	equal(t, len(e.AllowPrivate), 10)
	equal(t, egress.Rules{Allow: e.Allow, AllowPrivate: e.AllowPrivate}.Check(), nil)

	equal(t, load(t, h+"/config.yaml", "terminal: {docker_network: false}\nproxy: {enabled: true}").Config("").Network, hutch.NetworkNone)
}

func TestHermesSectionsThatHutchDoesNotRead(t *testing.T) {
	path := isolate(t) + "/config.yaml"
	const version = "_config_version: 9\n"
	equal(t, load(t, path, version+"agent:\n  prompt: |\n    \u00a0prose\nterminal: {docker_image: a}").Config("").Image, "a")
	equal(t, load(t, path, version+hermesFile).Config("a"), load(t, path, hermesFile).Config("a"))
	equal(t, load(t, path, version+"other:\n  a: &i debian\nterminal:\n  docker_image: *i\n").Config("").Image, "debian")
}
