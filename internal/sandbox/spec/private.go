package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// shareable returns source with its symlinks resolved, so that what is mounted
// is what was checked, or the reason to leave it out.
func (h Host) shareable(source string, wantDir bool) (string, error) {
	real := RealPath(source)
	info, err := os.Stat(real)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", errors.New("it does not exist")
	case err != nil:
		return "", err
	case wantDir && !info.IsDir():
		return "", errors.New("it is not a directory")
	case !wantDir && !info.Mode().IsRegular():
		return "", errors.New("it is not a regular file")
	case !wantDir && (isEnvFile(source) || isEnvFile(real)):
		return "", errors.New("it is a .env file; name the variables that the sandbox needs in forward_env")
	}
	if private := h.exposed(real); private != "" {
		return "", fmt.Errorf("it would expose %s, where hutch keeps keys and settings", private)
	}
	if wantDir {
		return real, filepath.WalkDir(real, refuseEnvFile)
	}
	return real, nil
}

// refuseEnvFile stops a walk at a .env file, or where it cannot rule one out.
// It passes over symlinks: in the container they cannot lead out of the mount.
func refuseEnvFile(path string, entry fs.DirEntry, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), err != nil && filepath.Base(path) == "lost+found":
		return nil
	case err != nil:
		return fmt.Errorf("it cannot be searched for .env files (%w); list it in volumes to mount it anyway", err)
	case isEnvFile(path) && !entry.IsDir() && entry.Type()&fs.ModeSymlink == 0:
		return fmt.Errorf("it holds %s; move that file, or list the directory in volumes to mount it anyway", path)
	}
	return nil
}

// isEnvFile reports whether path is named like .env, .envrc or .env.local, and
// not like a template for one.
func isEnvFile(path string) bool {
	name := strings.ToLower(filepath.Base(path))
	switch filepath.Ext(name) {
	case ".example", ".sample", ".template", ".dist":
		return false
	}
	return name == ".env" || name == ".envrc" || strings.HasPrefix(name, ".env.")
}

// exposed returns a private path that source is, holds or lies in, or "".
func (h Host) exposed(source string) string {
	source = RealPath(source)
	for _, private := range h.Private {
		if private == "" {
			continue
		}
		if real := RealPath(private); holds(source, real) || holds(real, source) {
			return private
		}
	}
	return ""
}

// checkPersistDir refuses one, such as "/", whose "home" or "workspace" has
// what no sandbox should see and no purge should delete.
func (h Host) checkPersistDir(dir string) error {
	for _, name := range []string{"home", "workspace"} {
		mounted := RealPath(filepath.Join(dir, name))
		for _, precious := range append([]string{h.Home, "/home"}, h.Private...) {
			if precious != "" && holds(mounted, RealPath(precious)) {
				return fmt.Errorf("persist_dir: the sandbox's %s would be %s, which holds %s; choose a directory of its own", name, mounted, precious)
			}
		}
	}
	return nil
}

// holds reports whether p is dir or lies below it. It compares files as well
// as names, for hard links and for disks that ignore letter case.
func holds(dir, p string) bool {
	for ; p != dir && !SameFile(dir, p); p = filepath.Dir(p) {
		if p == filepath.Dir(p) {
			return false
		}
	}
	return true
}

// SameFile reports whether two paths lead to one file that exists.
func SameFile(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// RealPath follows the symlinks in as much of p as exists.
func RealPath(p string) string {
	if real, err := filepath.EvalSymlinks(p); err == nil {
		return real
	}
	if parent := filepath.Dir(p); parent != p {
		return filepath.Join(RealPath(parent), filepath.Base(p))
	}
	return p
}
