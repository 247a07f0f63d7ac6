package runflags

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// ParseVolume reads what follows docker run -v: [SOURCE:]TARGET[:MODES]. The
// source is a volume's name or a host path, which may be relative or begin with
// ~ or a drive letter. Text that begins with "type=" is read as --mount reads
// it; that is how to write a path that holds a colon.
func ParseVolume(text string, host Host) (engine.Mount, error) {
	parse := parseShort
	if strings.HasPrefix(text, "type=") {
		parse = parseLong
	}
	m, err := parse(text, host)
	if err != nil {
		return engine.Mount{}, fmt.Errorf("volume %q: %w", text, err)
	}
	return m, nil
}

// FormatVolume returns text that ParseVolume reads as m, on any host.
func FormatVolume(m engine.Mount) string {
	modes := m.Options
	if m.ReadOnly {
		modes = append([]string{"ro"}, modes...)
	}
	source := m.Source
	if hasDrive(source) {
		source = source[2:]
	}
	if m.Kind == engine.Tmpfs || strings.Contains(source+m.Target, ":") || m.Source == "" && len(modes) > 0 {
		return formatLong(m)
	}
	text := m.Target
	if m.Source != "" {
		text = m.Source + ":" + text
	}
	if len(modes) > 0 {
		text += ":" + strings.Join(modes, ",")
	}
	return text
}

func parseShort(text string, host Host) (engine.Mount, error) {
	fields := strings.Split(text, ":")
	if hasDrive(text) {
		fields = append([]string{fields[0] + ":" + fields[1]}, fields[2:]...)
	}
	m := engine.Mount{Kind: engine.Volume, Target: fields[0]}
	switch {
	case len(fields) > 3:
		return m, errors.New("too many colons; write SOURCE:TARGET[:MODES], or type=bind,source=SOURCE,target=TARGET if a path holds one")
	case len(fields) > 1 && fields[0] == "":
		return m, errors.New("the source is empty; write SOURCE:TARGET[:MODES]")
	case len(fields) > 1:
		m.Source, m.Target = fields[0], fields[1]
		if strings.ContainsAny(m.Source, `/\`) || m.Source[0] == '.' || m.Source[0] == '~' {
			m.Kind = engine.Bind
		}
	}
	if len(fields) == 3 {
		var err error
		if m, err = withModes(m, strings.Split(fields[2], ",")); err != nil {
			return m, err
		}
	}
	return resolve(m, host)
}

// modeGroup names the setting that a mode of -v chooses a value for, or
// returns "" if there is no such mode.
func modeGroup(mode string) string {
	switch mode {
	case "ro", "rw":
		return "access"
	case "z", "Z":
		return "relabel"
	case "shared", "slave", "private", "rshared", "rslave", "rprivate":
		return "bind-propagation"
	case "consistent", "cached", "delegated":
		return "consistency"
	case "nocopy":
		return "volume-nocopy"
	}
	return ""
}

func withModes(m engine.Mount, modes []string) (engine.Mount, error) {
	chosen := map[string]string{}
	for _, mode := range modes {
		if mode != "Z" {
			mode = strings.ToLower(mode)
		}
		group := modeGroup(mode)
		switch earlier := chosen[group]; {
		case group == "":
			return m, fmt.Errorf("unknown mode %q; the usual ones are ro, rw, z and Z", mode)
		case earlier == mode:
			continue
		case earlier != "":
			return m, fmt.Errorf("the modes %s and %s contradict each other; keep one", earlier, mode)
		case group == "access":
			m.ReadOnly = mode == "ro"
		case m.Kind == engine.Tmpfs,
			group == "bind-propagation" && m.Kind != engine.Bind,
			group == "volume-nocopy" && m.Kind != engine.Volume:
			return m, fmt.Errorf("%s does not apply to a %s mount; leave it out", mode, m.Kind)
		default:
			m.Options = append(m.Options, mode)
		}
		chosen[group] = mode
	}
	return m, nil
}

// resolve checks a mount's source and target, and makes them absolute and clean.
func resolve(m engine.Mount, host Host) (engine.Mount, error) {
	if !path.IsAbs(m.Target) {
		return m, fmt.Errorf("the target %q is not an absolute path in the container; write something like ./data:/data:ro", m.Target)
	}
	if m.Target = path.Clean(m.Target); m.Target == "/" {
		return m, errors.New("nothing can be mounted at /; choose a directory below it")
	}
	switch {
	case m.Kind == engine.Bind && m.Source == "":
		return m, errors.New("a bind mount needs a source")
	case m.Kind == engine.Bind:
		var err error
		if m.Source, err = host.path(m.Source); err != nil {
			return m, err
		}
	case m.Kind == engine.Tmpfs && m.Source != "":
		return m, errors.New("a tmpfs has no source; leave it out")
	case m.Source != "" && !isVolumeName(m.Source):
		return m, fmt.Errorf("%q is not a volume's name (two or more of a-z, A-Z, 0-9, _, . and -); for a directory, write ./%s", m.Source, m.Source)
	}
	if strings.ContainsAny(m.Source+m.Target, "\x00\r\n") {
		return m, errors.New("a path holds a line break or a NUL; remove it")
	}
	return m, nil
}

// path makes a host path absolute.
func (h Host) path(p string) (string, error) {
	switch {
	case hasDrive(p):
		return p, nil
	case filepath.IsAbs(p):
		return filepath.Clean(p), nil
	case p == "~" || strings.HasPrefix(p, "~/"):
		if h.Home == "" {
			return "", fmt.Errorf("the home directory is unknown; write %q as an absolute path", p)
		}
		return filepath.Join(h.Home, p[1:]), nil
	case strings.HasPrefix(p, "~"):
		return "", fmt.Errorf("only your own home can be written with ~; write %q as an absolute path", p)
	case h.Dir == "":
		return "", fmt.Errorf("the working directory is unknown; write %q as an absolute path", p)
	}
	return filepath.Join(h.Dir, p), nil
}

func hasDrive(p string) bool {
	return len(p) > 2 && isLetter(rune(p[0])) && p[1] == ':' && (p[2] == '/' || p[2] == '\\')
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func isVolumeName(name string) bool {
	for i, r := range name {
		if !isLetter(r) && (r < '0' || r > '9') && (i == 0 || !strings.ContainsRune("_.-", r)) {
			return false
		}
	}
	return len(name) > 1
}

// mount adds m to a spec in place of whatever was at its target.
func mount(spec *engine.Spec, m engine.Mount) {
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(old engine.Mount) bool { return path.Clean(old.Target) == m.Target })
	spec.Mounts = append(spec.Mounts, m)
}
