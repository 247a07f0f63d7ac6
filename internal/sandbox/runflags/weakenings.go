package runflags

import (
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// Weakenings returns a notice for each thing in a spec that weakens the
// container's isolation from its host.
func Weakenings(spec engine.Spec) []string {
	var notices []string
	note := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...) + ", which weakens the sandbox's isolation"; !slices.Contains(notices, text) {
			notices = append(notices, text)
		}
	}

	if spec.Privileged {
		note("the container is privileged")
	}
	for _, name := range spec.CapAdd {
		switch name = capability(name); name {
		case "DAC_OVERRIDE", "CHOWN", "FOWNER", "SETUID", "SETGID":
		case "ALL":
			note("ALL capabilities are added")
		default:
			note("the capability %s is added", name)
		}
	}
	for _, option := range spec.SecurityOpt {
		key, value := splitSecurity(option)
		switch on, err := strconv.ParseBool(value); {
		case key == "no-new-privileges" && err == nil && !on:
			note("no-new-privileges is off")
		case value == "unconfined":
			note("%s is unconfined", key)
		case key == "label" && (value == "disable" || value == "type:spc_t" || value == "type:unconfined_t"):
			note("SELinux confinement is off (label=%s)", value)
		case key == "seccomp" && allowsByDefault(value):
			note("the seccomp profile allows the calls that it does not list")
		}
	}
	for _, ns := range [][2]string{
		{"network", spec.Network}, {"pid", spec.PID}, {"ipc", spec.IPC},
		{"uts", spec.UTS}, {"user", spec.UserNS}, {"cgroup", spec.CgroupNS},
	} {
		if ns[1] == "host" {
			note("the host's %s namespace is shared", ns[0])
		} else if strings.HasPrefix(ns[1], "container:") || strings.HasPrefix(ns[1], "ns:") {
			note("the %s namespace is shared with %s", ns[0], ns[1])
		}
	}
	for _, device := range spec.Devices {
		note("the host's device %s is passed in", device.Source)
	}
	if len(spec.GPUs) > 0 {
		note("the host's GPU devices are passed in")
	}
	for _, m := range spec.Mounts {
		if what := exposes(m); what != "" {
			note("%s is mounted at %s", what, m.Target)
		}
	}
	for _, port := range spec.Ports {
		if addr, _ := netip.ParseAddr(port.HostIP); !addr.IsLoopback() {
			where := "every address of the host"
			if addr.IsValid() && !addr.IsUnspecified() {
				where = strings.TrimSuffix(net.JoinHostPort(port.HostIP, port.HostPort), ":")
			}
			note("port %d is published on %s", port.Container, where)
		}
	}
	return notices
}

func allowsByDefault(profile string) bool {
	return strings.Contains(profile, `"defaultAction":"SCMP_ACT_ALLOW"`) || strings.Contains(profile, `"defaultAction":"SCMP_ACT_LOG"`)
}

// exposes describes a mount's source if it gives away the host. Being
// read-only is no help: a socket still connects.
func exposes(m engine.Mount) string {
	if m.Kind != engine.Bind {
		return ""
	}
	source := path.Clean(m.Source)
	name := path.Base(source)
	if source == "/" {
		return "the host's /"
	}
	for _, program := range []string{"docker", "podman", "containerd", "crio"} {
		if strings.HasPrefix(name, program) && strings.HasSuffix(name, ".sock") {
			return "the engine's socket " + source
		}
	}
	for _, pattern := range []string{"/var", "/run", "/run/docker", "/run/podman", "/run/containerd", "/run/user", "/run/user/*", "/run/user/*/podman"} {
		for _, prefix := range []string{"", "/var"} {
			if ok, _ := path.Match(prefix+pattern, source); ok {
				return source + ", where engines keep their sockets,"
			}
		}
	}
	for _, dir := range []string{"/.docker", "/.docker/run", "/.docker/desktop", "/.colima", "/.colima/default", "/.orbstack", "/.orbstack/run", "/.rd"} {
		if strings.HasSuffix(source, dir) {
			return source + ", where an engine keeps its socket,"
		}
	}
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		if source == dir {
			return "the host's " + dir
		}
	}
	return ""
}
