package config

import (
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
)

func hostPath(field *string) reader {
	return func(v value) error {
		return one(field, func(text string) (string, error) { return absolute(text, v.source.dir) })(v)
	}
}

func volume(text, dir string) (string, error) {
	// If either is unknown, ParseVolume says so when a path needs it.
	home, _ := os.UserHomeDir()
	dir, _ = filepath.Abs(dir)
	m, err := runflags.ParseVolume(text, runflags.Host{Home: home, Dir: dir})
	return runflags.FormatVolume(m), err
}

// readOnlyMount anchors the source in "SOURCE" or "SOURCE:TARGET".
func readOnlyMount(text, dir string) (string, error) {
	return anchor(text, dir), nil
}

// anchor puts dir before text that begins with a relative path.
func anchor(text, dir string) string {
	if dir == "" || text == "" || filepath.IsAbs(text) || text[0] == '~' {
		return text
	}
	return dir + string(filepath.Separator) + strings.TrimPrefix(text, "./")
}

// extraArgs reads a list of arguments, or one string of them between spaces.
func extraArgs(field *[]string) reader {
	return func(v value) error {
		v, err := v.inline()
		if err != nil {
			return err
		}
		if v.node.Kind == yaml.ScalarNode && strings.ContainsAny(v.node.Value, `"'\`) {
			return v.errorf(`quotes are not read inside one string; write a list, as in ["--label", "a=b c"]`)
		}
		items, err := v.items(strings.Fields)
		if err != nil {
			return err
		}
		args := make([]string, len(items))
		for i, item := range items {
			if args[i], err = item.raw(); err != nil {
				return err
			}
		}
		if dir := v.source.dir; dir != "" {
			anchorArgs(args, dir)
		}
		*field = args
		return nil
	}
}

// anchorArgs makes the host paths in docker run flags start from dir. What it
// cannot read it leaves for the flags' own parser to report.
func anchorArgs(args []string, dir string) {
	for i := 0; i < len(args); i++ {
		flag, _, joined := strings.Cut(args[i], "=")
		start := len(flag) + 1
		switch {
		case strings.HasPrefix(flag, "-v") && flag != "-v":
			flag, start = "-v", 2
		case flag != "-v" && flag != "--volume" && flag != "--mount" && flag != "--env-file" && flag != "--security-opt":
			continue
		case !joined:
			i, start = i+1, 0
			if i == len(args) {
				return
			}
		}
		args[i] = args[i][:start] + anchorValue(flag, args[i][start:], dir)
	}
}

func anchorValue(flag, text, dir string) string {
	switch flag {
	case "--env-file":
		return anchor(text, dir)
	case "--security-opt":
		if file, ok := strings.CutPrefix(text, "seccomp="); ok && file != "unconfined" && file != "builtin" {
			return "seccomp=" + anchor(file, dir)
		}
	case "--mount":
		fields := strings.Split(text, ",")
		for i, field := range fields {
			if key, source, _ := strings.Cut(field, "="); (key == "source" || key == "src") && strings.Contains(text, "type=bind") {
				fields[i] = key + "=" + anchor(source, dir)
			}
		}
		return strings.Join(fields, ",")
	default:
		if full, err := volume(text, dir); err == nil {
			return full
		}
	}
	return text
}
