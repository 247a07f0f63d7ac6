//go:build linux

package daemon

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// survey describes the image of a container that has none of hutch's mounts.
func (d *daemon) survey(_ *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	s := &wire.Survey{Capable: findCapable(string(parseEnv(d.boot.ImageEnv)["PATH"]) + ":" + defaultPath)}
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for _, path := range req.Paths {
		if _, err := os.Lstat(string(path)); err != nil {
			continue
		}
		dir := wire.SurveyedDir{Path: path}
		real, err := filepath.EvalSymlinks(string(path))
		if info, _ := os.Stat(real); err == nil && info != nil && info.IsDir() {
			dir.Real, dir.Mounts = wire.Text(real), mountsUnder(real, string(mounts))
		}
		s.Dirs = append(s.Dirs, dir)
	}
	return &wire.Reply{Survey: s}, nil
}

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountsUnder returns the mount points below dir, relative to it, from a table in the form of /proc/self/mounts.
func mountsUnder(dir, table string) (paths []wire.Text) {
	for line := range strings.Lines(table) {
		if f := strings.Split(line, " "); len(f) > 1 {
			if rel, ok := strings.CutPrefix(mountEscapes.Replace(f[1]), dir+"/"); ok {
				paths = append(paths, wire.Text(rel))
			}
		}
	}
	return paths
}

// findCapable lists the programs in the directories of a PATH that have file capabilities.
func findCapable(path string) (programs []wire.Text) {
	var seen []string
	for _, dir := range filepath.SplitList(path) {
		dir, err := filepath.EvalSymlinks(dir)
		if err != nil || !filepath.IsAbs(dir) || slices.Contains(seen, dir) {
			continue
		}
		seen = append(seen, dir)
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			if entry.Type()&fs.ModeDir != 0 || proc.RequiredCapabilities(file) == 0 {
				continue
			}
			if file, err = filepath.EvalSymlinks(file); err == nil && !slices.Contains(programs, wire.Text(file)) {
				programs = append(programs, wire.Text(file))
			}
		}
	}
	return programs
}
