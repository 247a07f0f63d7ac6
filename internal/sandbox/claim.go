package sandbox

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// A claim is a file that says that a sandbox has kept its files in a directory
// that is not hutch's own, and holds its name. It lasts until they are purged.
// A persist_dir in a config file goes with every name, so without claims a
// mistyped name could purge the files of another.

func (m *Manager) claimPath(persistDir string) string {
	if real, err := filepath.EvalSymlinks(persistDir); err == nil {
		persistDir = real
	}
	sum := sha256.Sum256([]byte(persistDir))
	return filepath.Join(m.Dirs.Data, "claims", fmt.Sprintf("%x", sum[:12]), m.Identity.ID())
}

// claim records where a new container's files are, and tells of a sandbox that
// turns out to share them.
func (m *Manager) claim(r *Record) (notices []string) {
	dir := r.Settings.PersistDir
	if !r.inDirs() || m.Identity.Name == "" || dir == m.ownDir() || exists(m.claimPath(dir)) {
		return nil
	}
	if other := m.claimant(dir); other != "" {
		notices = append(notices, fmt.Sprintf("/root and /workspace are shared with %s, because both have the persist_dir %s; leave that setting out to give each its own", other, dir))
	}
	home.WriteFile(m.claimPath(dir), []byte(m.Identity.Name))
	return notices
}

// claimant describes another sandbox that has a claim on dir, or returns "".
func (m *Manager) claimant(dir string) string {
	claims, own := filepath.Split(m.claimPath(dir))
	entries, _ := os.ReadDir(claims)
	for _, entry := range entries {
		if id := entry.Name(); id != own && id[0] != '.' {
			name, _ := os.ReadFile(filepath.Join(claims, id))
			return fmt.Sprintf("the sandbox %q", name)
		}
	}
	return ""
}

// keptIn returns the directory that holds, or would hold, the persistent files
// of the sandbox that r describes. A persist_dir counts only if the sandbox has kept
// files there, and not if a config file merely names it.
func (m *Manager) keptIn(r *Record, want Want) string {
	if r.Persistent() {
		return r.Settings.PersistDir
	}
	for _, dir := range []string{r.Settings.PersistDir, want.Settings.PersistDir} {
		if dir != "" && (dir == m.ownDir() || exists(m.claimPath(dir))) {
			return dir
		}
	}
	return m.persistDir("", want.Defaults)
}
