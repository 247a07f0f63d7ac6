package agent

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// readOnly names the form of a preset that can fetch packages, and not publish them.
func readOnly(preset string) string { return preset + ":read" }

// registryFiles has, for each preset, the patterns of the files that show that a project uses it.
var registryFiles = map[string]string{
	"@composer": "composer.json",
	"@conda":    "environment.yml environment.yaml pixi.toml",
	"@crates":   "Cargo.toml",
	"@go":       "go.mod",
	"@maven":    "pom.xml build.gradle build.gradle.kts build.sbt",
	"@npm":      "package.json deno.json",
	"@nuget":    "*.csproj *.fsproj *.sln",
	"@pypi":     "pyproject.toml requirements*.txt setup.py Pipfile",
	"@rubygems": "Gemfile *.gemspec",
}

// These bound the search, which must not delay the start in a large tree.
const (
	searchDepth = 3
	searchDirs  = 2000
)

// Registries returns the read-only presets for the package registries that the files in and
// a little below some directories use.
func Registries(dirs ...string) (presets []string) {
	for _, dir := range dirs {
		for _, name := range fileNames(os.DirFS(dir)) {
			for preset, patterns := range registryFiles {
				if matchesAny(patterns, name) {
					presets = append(presets, readOnly(preset))
				}
			}
		}
	}
	slices.Sort(presets)
	return slices.Compact(presets)
}

// fileNames lists the different names of the files near the top of a tree, level by level.
func fileNames(tree fs.FS) (names []string) {
	queue := []string{"."}
	for i := 0; i < len(queue) && i < searchDirs; i++ {
		entries, _ := fs.ReadDir(tree, queue[i]) // What cannot be read shows no registry.
		for _, entry := range entries {
			below := path.Join(queue[i], entry.Name())
			if !entry.IsDir() {
				names = append(names, entry.Name())
			} else if strings.Count(below, "/") < searchDepth && !matchesAny(".* node_modules vendor venv testdata", entry.Name()) {
				queue = append(queue, below)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// matchesAny reports whether a name matches one of some patterns, which have spaces between.
func matchesAny(patterns, name string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		if ok, _ := path.Match(pattern, name); ok {
			return true
		}
	}
	return false
}
