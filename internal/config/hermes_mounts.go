package config

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v4"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

const hermesTarget = "/root/.hermes/"

// mount gives c Hermes's read-only mounts, as defaults: they change with each
// skill that is installed, and that must not shut anyone out of a sandbox.
func (h *hermes) mount(c *hutch.Config) (notices []string) {
	d, skills := &c.Defaults, h.skillDirs()
	if c.ReadOnlyDirs == nil {
		d.ReadOnlyDirs = h.ownDirs()
		for i, dir := range skills[1:] {
			d.ReadOnlyDirs = append(d.ReadOnlyDirs, fmt.Sprintf("%s:%sexternal_skills/%d", dir, hermesTarget, i))
		}
	}
	if c.CredentialFiles != nil {
		return nil
	}
	d.CredentialFiles = []string{}
	add := func(rel, asker string, bySkill bool) {
		source := filepath.Join(h.home, rel)
		real, err := filepath.Rel(h.home, resolve(source))
		switch {
		case !filepath.IsLocal(rel) || err != nil || !filepath.IsLocal(real) || strings.Contains(rel, ":"):
			notices = append(notices, fmt.Sprintf("%s asks for %q, which is not mounted: it must be a relative path inside %s", asker, rel, h.home))
		case isHermesKey(rel) || isHermesKey(real) || bySkill && (isHermesStore(rel) || isHermesStore(real)):
			notices = append(notices, fmt.Sprintf("%s asks for %q, which is not mounted: it holds Hermes's own keys", asker, rel))
		case bySkill && !exists(source):
			// The skill has not been set up, which is nothing to report.
		default:
			d.CredentialFiles = append(d.CredentialFiles, source+":"+path.Join(hermesTarget, filepath.ToSlash(rel)))
		}
	}
	for _, rel := range h.credentials {
		add(rel, "terminal.credential_files", false)
	}
	head := make([]byte, maxFrontMatter)
	for _, dir := range skills {
		eachSkill(dir, 0, head, func(file string, text []byte) {
			for _, rel := range requiredFiles(text) {
				add(rel, file, true)
			}
		})
	}
	slices.Sort(d.CredentialFiles)
	d.CredentialFiles = slices.Compact(d.CredentialFiles)
	return notices
}

// isHermesKey reports whether rel is a file that nothing may ask for.
func isHermesKey(rel string) bool {
	rel = strings.ToLower(filepath.ToSlash(filepath.Clean(rel)))
	return rel == ".env" || rel == "proxy/ca.key" || rel == "proxy/management.token"
}

// isHermesStore reports whether rel is a file that the user may ask for and a
// skill may not. Other profiles' files are among them.
func isHermesStore(rel string) bool {
	rel = strings.ToLower(filepath.ToSlash(filepath.Clean(rel)))
	switch rel {
	case "auth.json", "auth.lock", ".anthropic_oauth.json", "webhook_subscriptions.json",
		"auth/google_oauth.json", "cache/bws_cache.json", "config.yaml":
		return true
	}
	return strings.HasPrefix(path.Base(rel), ".env") ||
		slices.ContainsFunc([]string{"mcp-tokens/", "skills/.hub/", "proxy/", "profiles/"}, func(dir string) bool { return strings.HasPrefix(rel, dir) })
}

// ownDirs returns the mounts of the skills and caches, making the directories
// that are missing.
func (h *hermes) ownDirs() []string {
	var mounts []string
	for _, d := range []struct{ rel, legacy string }{
		{"skills", ""},
		{"cache/documents", "document_cache"},
		{"cache/images", "image_cache"},
		{"cache/audio", "audio_cache"},
		{"cache/videos", "video_cache"},
		{"cache/screenshots", "browser_screenshots"},
		{"cache/web", "web_cache"},
		{"cache/delegation", "delegation_cache"},
		{"cache/spillover", ""},
		{"images", ""},
		{"attachments", ""},
		{"composer-pastes", ""},
	} {
		source := filepath.Join(h.home, d.rel)
		if legacy := filepath.Join(h.home, d.legacy); d.legacy != "" && hasContent(legacy) {
			source = legacy
		}
		// A directory that cannot be made is reported when it is not mounted.
		_ = os.MkdirAll(source, 0o755)
		mounts = append(mounts, source+":"+hermesTarget+d.rel)
	}
	return mounts
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func hasContent(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close()
	names, _ := f.Readdirnames(1)
	return len(names) > 0
}

// skillDirs returns Hermes's own skills directory and then the external ones,
// in the order by which Hermes numbers them.
func (h *hermes) skillDirs() []string {
	dirs := []string{resolve(filepath.Join(h.home, "skills"))}
	for _, dir := range h.externalSkills {
		dir, err := absolute(dir, h.home)
		if err != nil {
			continue
		}
		dir = resolve(dir)
		if isDir(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

const (
	maxFrontMatter = 8 << 10
	maxSkillDepth  = 4
)

// eachSkill visits the start of each SKILL.md, read into head. It runs on every
// call of the CLI, so it does not look inside a skill for further ones.
func eachSkill(dir string, depth int, head []byte, visit func(file string, head []byte)) {
	file := filepath.Join(dir, "SKILL.md")
	if depth > 0 {
		// O_NONBLOCK keeps a FIFO from hanging the call.
		if f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			n, _ := f.ReadAt(head, 0)
			f.Close()
			visit(file, head[:n])
			return
		}
	}
	if depth == maxSkillDepth {
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if name := e.Name(); !e.Type().IsRegular() && name[0] != '.' && name != "node_modules" && name != "venv" {
			eachSkill(filepath.Join(dir, name), depth+1, head, visit)
		}
	}
}

// requiredFiles returns the required_credential_files in a skill's front
// matter. A skill that cannot be read asks for nothing.
func requiredFiles(head []byte) (files []string) {
	const name = "required_credential_files"
	if !bytes.Contains(head, []byte(name)) {
		return nil
	}
	text, _ := home.DecodeText(head)
	text, opened := strings.CutPrefix(text, "---")
	text, _, closed := strings.Cut(text, "\n---")
	root, err := parseFile(text, "")
	if !opened || !closed || err != nil {
		return nil
	}
	_ = readSome(root, []key{{name: name, read: func(v value) error {
		items, err := v.items(nil)
		for _, item := range items {
			var file, fallback string
			if item.node.Kind == yaml.ScalarNode {
				file, _ = item.text()
			} else if readSome(item, []key{{name: "path", read: one(&file, asIs)}, {name: "name", read: one(&fallback, asIs)}}) == nil && file == "" {
				file = fallback
			}
			if file != "" {
				files = append(files, file)
			}
		}
		return err
	}}})
	return files
}
