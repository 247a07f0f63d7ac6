package spec

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
)

// Drift is what it takes to bring a container in line with new settings. The
// variables, the idle timeout and the working directory need nothing of the
// engine, so they are no drift.
type Drift struct {
	Limits    bool // cpus, memory or pids changed, which can be done in place
	Image     bool
	Tightened bool // the network is more closed, so the container must be replaced
	// Refused has a phrase for each setting that only a new container can have.
	Refused []string
}

// WithDefaults states the defaults that a container was made with, so that
// [Compare] judges against those and not against hutch's own.
func (s Settings) WithDefaults(limits engine.Limits, disk int64) Settings {
	return Merge(Settings{CPUs: limits.CPUs, Memory: limits.Memory, PIDs: limits.PIDs, Disk: disk}, s)
}

// Compare judges what now states against the settings of an existing
// container, by effect. Both are normalized.
func Compare(was, now Settings) Drift {
	now = Merge(was, now).effective()
	was = was.effective()
	d := Drift{
		Limits: was.CPUs != now.CPUs || was.Memory != now.Memory || was.PIDs != now.PIDs,
		Image:  fullImage(was.Image) != fullImage(now.Image),
	}
	refuse := func(key string, from, to any) {
		if from != to {
			d.Refused = append(d.Refused, fmt.Sprintf("%s (from %v to %v)", key, from, to))
		}
	}
	refuseList := func(key string, from, to []string) {
		var changes []string
		if added := without(to, from); added != "" {
			changes = append(changes, "adds "+added)
		}
		if dropped := without(from, to); dropped != "" {
			changes = append(changes, "drops "+dropped)
		}
		if changes != nil {
			d.Refused = append(d.Refused, fmt.Sprintf("%s (%s)", key, strings.Join(changes, "; ")))
		}
	}
	size := func(n int64) string {
		if n == 0 {
			return "unlimited"
		}
		return formatSize(n)
	}

	if d.Tightened = Tighter(now.Network, was.Network); !d.Tightened {
		refuse("network", was.Network, now.Network)
	}
	refuse("disk", size(was.Disk), size(now.Disk))
	refuse("shm_size", size(was.ShmSize), size(now.ShmSize))
	refuse("persist", *was.Persist, *now.Persist)
	if *was.Persist && *now.Persist {
		refuse("persist_dir", cmp.Or(was.PersistDir, "the default"), cmp.Or(now.PersistDir, "the default"))
	}
	refuse("mount_cwd", cmp.Or(value(was.HostDir), "off"), cmp.Or(value(now.HostDir), "off"))
	refuseList("volumes", was.Volumes, now.Volumes)
	refuseList("credential_files", was.CredentialFiles, now.CredentialFiles)
	refuseList("read_only_dirs", was.ReadOnlyDirs, now.ReadOnlyDirs)
	refuse("host_user", value(was.HostUser), value(now.HostUser))
	refuse("snap_compat", value(was.SnapCompat), value(now.SnapCompat))
	if was.Runtime != "" || now.Runtime != "runc" {
		refuse("runtime", cmp.Or(was.Runtime, "the default"), cmp.Or(now.Runtime, "the default"))
	}
	if !sameArgs(was, now) {
		// They may hold the values of variables, so they are not shown.
		d.Refused = append(d.Refused, "extra_args")
	}
	return d
}

// Tighter reports whether the network a is more closed than b.
func Tighter(a, b string) bool {
	openness := []string{networkNone, networkProxy, networkOpen}
	return slices.Index(openness, cmp.Or(a, networkOpen)) < slices.Index(openness, cmp.Or(b, networkOpen))
}

// effective fills in hutch's defaults, and writes no limit as 0.
func (s Settings) effective() Settings {
	s.CPUs = max(s.CPUs, 0)
	s.Memory = max(s.Memory, 0)
	s.Disk = max(s.Disk, 0)
	s.PIDs = max(cmp.Or(s.PIDs, defaultPIDs), 0)
	s.ShmSize = max(cmp.Or(s.ShmSize, defaultShmSize), 0)
	s.Network = cmp.Or(s.Network, networkOpen)
	s.Persist = cmp.Or(s.Persist, new(true))
	return s
}

// without lists the entries of a that b lacks.
func without(a, b []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(a), func(s string) bool { return slices.Contains(b, s) }), ", ")
}

// sameArgs reports whether two sets of extra args say the same, however spelt.
func sameArgs(a, b Settings) bool {
	if slices.Equal(a.ExtraArgs, b.ExtraArgs) && a.ArgsDir == b.ArgsDir {
		return true
	}
	// Any host will do, as long as both sides get the same one.
	h := Host{Host: runflags.Host{Home: "/~", Dir: "/", LookupEnv: func(name string) (string, bool) { return "$" + name, true }}}
	effect := func(s Settings) (engine.Spec, error) {
		spec := hardened(Settings{})
		spec.Limits, spec.Disk = engine.Limits{CPUs: untouched, Memory: untouched, PIDs: untouched}, untouched
		spec.ShmSize = untouched
		err := s.applyArgs(&spec, h)
		return spec, err
	}
	x, errA := effect(a)
	y, errB := effect(b)
	return errA == nil && errB == nil && reflect.DeepEqual(x, y)
}

// fullImage spells out the registry, namespace and tag that ref implies.
func fullImage(ref string) string {
	name, digest, pinned := strings.Cut(ref, "@")
	registry, repo, ok := strings.Cut(name, "/")
	if !ok || !strings.ContainsAny(registry, ".:") && registry != "localhost" {
		registry, repo = "docker.io", name
	}
	if registry == "index.docker.io" {
		registry = "docker.io"
	}
	if registry == "docker.io" && !strings.Contains(repo, "/") {
		repo = "library/" + repo
	}
	repo, tag, _ := strings.Cut(repo, ":")
	if pinned {
		return registry + "/" + repo + "@" + digest
	}
	return registry + "/" + repo + ":" + cmp.Or(tag, "latest")
}
