package hutch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/engine/docker"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

const (
	defaultImage = "python:3.13"
	maxName      = 1024
)

func checkName(what, name string) error {
	if len(name) > maxName || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return fmt.Errorf("the name of a %s must be UTF-8 text of at most %d bytes", what, maxName)
	}
	return nil
}

// manager locates the sandbox that c means. It has no engine yet.
func (c Config) manager(ctx context.Context) (*sandbox.Manager, error) {
	dirs, err := home.Find(c.Home)
	if err := cmp.Or(err, checkName("sandbox", c.Name), checkName("profile", c.Profile)); err != nil {
		return nil, err
	}
	envFile, err := filepath.Abs(cmp.Or(c.EnvFile, dirs.EnvFile()))
	if err != nil {
		return nil, err
	}
	user, _ := os.UserHomeDir()
	dir, _ := os.Getwd()
	var reporting sync.Mutex
	m := &sandbox.Manager{
		Dirs: dirs, EnvFile: envFile, Carrier: link.CarrierFrom(ctx),
		Identity: spec.Identity{Home: dirs.Data, Profile: cmp.Or(c.Profile, "default"), SharedKey: c.SharedKey, Name: c.Name},
		Host: spec.Host{
			Host: runflags.Host{Home: user, Dir: dir, LookupEnv: os.LookupEnv},
			UID:  os.Getuid(), GID: os.Getgid(), Private: []string{dirs.Config, dirs.Data, envFile},
		},
		Progress: func(message string, done, total int64) {
			if c.Progress != nil {
				reporting.Lock()
				defer reporting.Unlock()
				c.Progress(Progress{message, done, total})
			}
		},
	}
	if c.onCluster() {
		m.Identity.Home = "" // every machine sees the namespace's sandboxes
	}
	if dir := os.Getenv("HUTCH_GUEST"); dir != "" && c.Guest == nil {
		c.Guest = func(arch string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, guestbin.FileName(arch))) }
	}
	m.Guests = guestbin.Source{Supply: c.Guest, Cache: dirs.Cache, Building: func() { m.Progress("building the guest program, once", 0, 0) }}
	return m, nil
}

// dial gives m its engine.
func (c Config) dial(ctx context.Context, m *sandbox.Manager) (err error) {
	if c.onCluster() {
		m.Engine, err = c.dialCluster(ctx, m)
		return exported(err)
	}
	eng, err := docker.Dial(ctx, docker.Options{Endpoint: c.Endpoint, Kind: strings.ToLower(c.Engine), CacheDir: m.Dirs.Cache})
	if err == nil {
		m.Engine = eng
	}
	return exported(err)
}

// want checks the settings, and separates those that a sandbox remembers.
func (c Config) want(host spec.Host) (sandbox.Want, error) {
	s := spec.Settings{
		Image: c.Image, Workdir: c.Workdir, IdleTimeout: c.IdleTimeout,
		CPUs: c.CPUs, Memory: c.Memory, Disk: c.Disk, PIDs: c.PIDs, ShmSize: c.ShmSize, Network: string(c.Network),
		Persist: c.Persist, PersistDir: c.PersistDir, Volumes: c.Volumes, CredentialFiles: c.CredentialFiles, ReadOnlyDirs: c.ReadOnlyDirs,
		Env: c.Env, HostUser: c.HostUser, SnapCompat: c.SnapCompat, Runtime: c.Runtime, ExtraArgs: c.ExtraArgs,
	}
	if c.MountCWD != nil {
		s.HostDir = new("")
		if *c.MountCWD {
			if s.HostDir = new(cmp.Or(c.HostDir, host.Dir)); *s.HostDir == "" {
				return sandbox.Want{}, errors.New("mount_cwd: the current directory no longer exists; change to one that does")
			}
		}
	}
	want := sandbox.Want{Recreate: c.Recreate, Snapshot: c.Snapshot}
	var err error
	if want.Defaults, err = c.Defaults.normalize(host); err != nil {
		return want, err
	}
	if want.Settings, err = s.Normalize(host); err != nil {
		return want, err
	}
	if c.onCluster() {
		if err := want.Settings.CheckCluster(host); err != nil {
			return want, err
		}
		want.Defaults.PersistDir = ""
	}
	if want.Rules, err = c.Egress.rules(); err != nil {
		return want, err
	}
	return want, cmp.Or(checkTimeout(c.Timeout), hostenv.Check(c.ForwardEnv, c.PassthroughEnv))
}

func (d Defaults) normalize(host spec.Host) (sandbox.Defaults, error) {
	s, err := spec.Settings{
		Image: d.Image, Workdir: d.Workdir, CPUs: d.CPUs, Memory: d.Memory, Disk: d.Disk,
		PersistDir: d.PersistDir, CredentialFiles: d.CredentialFiles, ReadOnlyDirs: d.ReadOnlyDirs,
	}.Normalize(host)
	if err != nil {
		return sandbox.Defaults{}, fmt.Errorf("default %w", err)
	}
	return sandbox.Defaults{
		Image: cmp.Or(s.Image, defaultImage), Workdir: s.Workdir, CPUs: s.CPUs, Memory: s.Memory, Disk: s.Disk,
		PersistDir: s.PersistDir, CredentialFiles: s.CredentialFiles, ReadOnlyDirs: s.ReadOnlyDirs,
	}, nil
}

// rules is nil if e states nothing.
func (e Egress) rules() (*egress.Rules, error) {
	if reflect.ValueOf(e).IsZero() {
		return nil, nil
	}
	r := &egress.Rules{Allow: e.Allow, AllowPrivate: e.AllowPrivate, Hosts: e.Hosts, Lenient: e.Enforce != nil && !*e.Enforce}
	for _, s := range e.Secrets {
		r.Secrets = append(r.Secrets, egress.Secret(s))
	}
	if e.UpstreamCA != "" {
		var err error
		if r.UpstreamCA, err = filepath.Abs(e.UpstreamCA); err != nil {
			return nil, err
		}
	}
	return r, r.Check()
}
