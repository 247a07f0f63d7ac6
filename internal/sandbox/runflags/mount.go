package runflags

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// parseLong reads the value of --mount. Docker's own parser is no use here: it
// resolves paths against this process's directory and knows nothing of ~.
func parseLong(text string, host Host) (engine.Mount, error) {
	m := engine.Mount{Kind: engine.Volume}
	records, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil || len(records) != 1 {
		return m, errors.New(`write KEY=VALUE pairs between commas, and put a pair that holds a comma in double quotes`)
	}
	var modes, tmpfs []string
	for _, field := range records[0] {
		key, value, hasValue := strings.Cut(field, "=")
		switch key = strings.ToLower(key); key {
		case "type":
			m.Kind = engine.MountKind(strings.ToLower(value))
		case "source", "src":
			m.Source = value
		case "target", "destination", "dst":
			m.Target = value
		case "readonly", "ro", "volume-nocopy":
			on, err := strconv.ParseBool(value)
			switch {
			case hasValue && err != nil:
				return m, fmt.Errorf("%s is true or false, not %q", key, value)
			case hasValue && !on:
			case key == "volume-nocopy":
				modes = append(modes, "nocopy")
			default:
				modes = append(modes, "ro")
			}
		case "bind-propagation", "consistency":
			if modeGroup(strings.ToLower(value)) != key {
				return m, fmt.Errorf("unknown %s %q", key, value)
			}
			modes = append(modes, value)
		case "relabel":
			mode, ok := map[string]string{"shared": "z", "private": "Z"}[value]
			if !ok {
				return m, fmt.Errorf("relabel is shared or private, not %q", value)
			}
			modes = append(modes, mode)
		case "tmpfs-size", "tmpfs-mode":
			tmpfs = append(tmpfs, strings.TrimPrefix(key, "tmpfs-")+"="+value)
		default:
			tmpfs = append(tmpfs, field)
		}
	}
	if m.Kind != engine.Bind && m.Kind != engine.Volume && m.Kind != engine.Tmpfs {
		return m, fmt.Errorf("the type is bind, volume or tmpfs, not %q", m.Kind)
	}
	if m.Kind != engine.Tmpfs && len(tmpfs) > 0 {
		key, _, _ := strings.Cut(tmpfs[0], "=")
		return m, fmt.Errorf("hutch does not take the option %q for a %s mount; leave it out", key, m.Kind)
	}
	if m, err = withModes(m, modes); err != nil {
		return m, err
	}
	if m, err = withTmpfsOptions(m, tmpfs); err != nil {
		return m, err
	}
	return resolve(m, host)
}

func formatLong(m engine.Mount) string {
	fields := []string{"type=" + string(m.Kind)}
	if m.Source != "" {
		fields = append(fields, "source="+m.Source)
	}
	fields = append(fields, "target="+m.Target)
	if m.ReadOnly {
		fields = append(fields, "readonly")
	}
	for _, option := range m.Options {
		switch group := modeGroup(option); {
		case m.Kind == engine.Tmpfs:
		case option == "z":
			option = "relabel=shared"
		case option == "Z":
			option = "relabel=private"
		case option == "nocopy":
			option = group
		default:
			option = group + "=" + option
		}
		fields = append(fields, option)
	}
	var b strings.Builder
	csv.NewWriter(&b).WriteAll([][]string{fields})
	return strings.TrimSuffix(b.String(), "\n")
}

// parseTmpfs reads the value of --tmpfs: TARGET[:OPTIONS].
func parseTmpfs(text string, host Host) (engine.Mount, error) {
	target, options, _ := strings.Cut(text, ":")
	m, err := withTmpfsOptions(engine.Mount{Kind: engine.Tmpfs, Target: target}, strings.FieldsFunc(options, func(r rune) bool { return r == ',' }))
	if err != nil {
		return m, err
	}
	return resolve(m, host)
}

func withTmpfsOptions(m engine.Mount, options []string) (engine.Mount, error) {
	flags := []string{"exec", "noexec", "suid", "nosuid", "dev", "nodev", "sync", "async", "dirsync",
		"atime", "noatime", "diratime", "nodiratime", "relatime", "norelatime", "strictatime", "nostrictatime"}
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		var err error
		switch {
		case option == "ro" || option == "rw":
			m.ReadOnly = option == "ro"
			continue
		case slices.Contains(flags, option):
		case key == "size":
			option, err = tmpfsSize(value)
		case key == "mode":
			_, err = strconv.ParseUint(value, 8, 12)
		case key == "uid" || key == "gid":
			_, err = strconv.ParseUint(value, 10, 32)
		case key == "nr_inodes":
			_, err = strconv.ParseUint(strings.TrimRight(value, "kmg"), 10, 63)
		default:
			return m, fmt.Errorf("unknown tmpfs option %q; the usual ones are size, mode, uid, gid, exec and noexec", key)
		}
		if err != nil {
			return m, fmt.Errorf("%q is no %s for a tmpfs; write something like size=64m,mode=1777", value, key)
		}
		m.Options = append(m.Options, option)
	}
	return m, nil
}

// tmpfsSize returns a size option that the kernel reads: it takes "64m" and
// "50%", but not "64MB" or "1.5g".
func tmpfsSize(value string) (string, error) {
	if _, err := strconv.ParseUint(value, 10, 63); err == nil {
		return "size=" + value, nil
	}
	if n := len(value) - 1; n > 0 && strings.Contains("kmgKMG%", value[n:]) {
		if _, err := strconv.ParseUint(value[:n], 10, 31); err == nil {
			return "size=" + value, nil
		}
	}
	size, err := parseSize(value)
	return "size=" + strconv.FormatInt(size, 10), err
}
