package runflags

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/cli/opts"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// define is the table of flags.
func (p *parser) define() {
	s := &p.spec

	p.value("env e", p.setEnv)
	p.value("env-file", p.readEnvFile)
	p.value("label l", p.setLabel)

	p.value("volume v", p.mountWith(ParseVolume))
	p.value("mount", p.mountWith(parseLong))
	p.value("tmpfs", p.mountWith(parseTmpfs))
	p.toggle("read-only", &s.ReadOnly)
	p.value("storage-opt", p.setStorage)
	p.value("shm-size", set(&s.ShmSize, parseSize))

	p.value("network net", p.setNetwork)
	p.value("publish p", p.publish)
	p.value("add-host", add(&s.ExtraHosts, opts.ValidateExtraHost))
	p.value("dns", add(&s.DNS, opts.ValidateIPAddress))
	p.value("dns-search", add(&s.DNSSearch, opts.ValidateDNSSearch))
	p.value("dns-option dns-opt", add(&s.DNSOptions, word))
	p.value("hostname h", set(&s.Hostname, word))

	p.value("gpus", add(&s.GPUs, parseGPUs))
	p.value("device", add(&s.Devices, parseDevice))
	p.value("cap-add", p.addCapability)
	p.value("cap-drop", p.dropCapability)
	p.value("security-opt", p.setSecurity)
	p.toggle("privileged", &s.Privileged)
	p.value("pid", set(&s.PID, oneOf("host", "private", "container:")))
	p.value("ipc", set(&s.IPC, oneOf("host", "private", "shareable", "none", "container:")))
	p.value("uts", set(&s.UTS, oneOf("host", "private")))
	p.value("cgroupns", set(&s.CgroupNS, oneOf("host", "private")))
	p.value("userns", set(&s.UserNS, word))
	p.value("user u", set(&s.User, word))
	p.value("group-add", add(&s.GroupAdd, word))
	p.value("sysctl", p.setSysctl)

	p.value("cpus", set(&s.Limits.CPUs, parseCPUs))
	p.value("cpu-shares c", set(&s.CPUShares, parseCount))
	p.value("cpuset-cpus", set(&s.CPUSet, word))
	p.value("memory m", set(&s.Limits.Memory, parseSize))
	p.value("memory-swap", set(&s.MemorySwap, parseSwap))
	p.value("memory-reservation", set(&s.MemoryReservation, parseSize))
	p.value("pids-limit", set(&s.Limits.PIDs, parseCount))
	p.value("cgroup-parent", set(&s.CgroupParent, word))
	p.value("ulimit", p.setUlimit)

	p.value("runtime", set(&s.Runtime, word))
	p.value("platform", set(&s.Platform, word))
	p.toggle("init", &s.Init)

	// These ask for what a sandbox has anyway.
	for _, names := range []string{"detach d", "interactive i", "tty t", "quiet q", "no-healthcheck"} {
		p.toggle(names, new(bool))
	}

	p.refuse("name", `name the sandbox with the setting "name" or hutch exec -n`)
	p.refuse("rm", "hutch run gives a sandbox that is removed afterwards")
	p.refuse("entrypoint", "hutch runs the image's entrypoint, or starts without it if it does not hand over")
	p.refuse("workdir w", `use the setting "workdir"`)
	p.refuse("restart", `hutch starts a stopped sandbox when it is next used; see the setting "idle_timeout"`)
	p.refuse("pull", "hutch pulls an image when it is missing")
	p.refuse("publish-all P", "name each port with -p, or use hutch forward")
	p.refuse("volumes-from", `list the mounts in the setting "volumes"`)
	p.refuse("help", "docs/engines.md lists the flags that are")
}

// value defines a flag under each of its names; a single letter is the short form.
func (p *parser) value(names string, set func(string) error) {
	p.flag(names, "", set)
}

func (p *parser) toggle(names string, field *bool) {
	p.flag(names, "true", set(field, parseBool))
}

func (p *parser) refuse(names, instead string) {
	p.flag(names, "true", func(string) error { return errors.New("not taken here: " + instead) })
}

func (p *parser) flag(names, implied string, set func(string) error) {
	long, short := strings.Fields(names), ""
	if last := long[len(long)-1]; len(last) == 1 {
		long, short = long[:len(long)-1], last
	}
	for _, name := range long {
		p.flags.FuncP(name, short, "", set)
		p.flags.Lookup(name).NoOptDefVal = implied
	}
}

func (p *parser) mountWith(parse func(string, Host) (engine.Mount, error)) func(string) error {
	return func(text string) error {
		m, err := parse(text, p.host)
		if err == nil {
			mount(&p.spec, m)
		}
		return err
	}
}

func set[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

func add[T any](list *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		item, err := parse(text)
		*list = append(*list, item)
		return err
	}
}

// word accepts any value but one that shows that the real one was left out.
func word(text string) (string, error) {
	if text == "" || text[0] == '-' {
		return "", errors.New("the value is missing")
	}
	return text, nil
}

// oneOf accepts the choices. One that ends in a colon takes a name after it.
func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		kind, name, named := strings.Cut(text, ":")
		if named && name != "" {
			kind += ":"
		}
		if !slices.Contains(choices, kind) || named && name == "" {
			return "", fmt.Errorf("%s is not one of %s", quoteName(text), strings.ReplaceAll(strings.Join(choices, ", "), ":", ":NAME"))
		}
		return text, nil
	}
}

func parseBool(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%s is neither true nor false", quoteName(text))
	}
	return on, nil
}
