package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// presets has a line for each preset: its names, then its hosts. It leaves out
// storage domains that anyone can rent a part of.
const presets = `@alpine @apk: dl-cdn.alpinelinux.org
@apt: deb.debian.org security.debian.org cdn-fastly.deb.debian.org archive.ubuntu.com *.archive.ubuntu.com security.ubuntu.com ports.ubuntu.com
@composer: packagist.org repo.packagist.org getcomposer.org
@conda: conda.anaconda.org repo.anaconda.com
@crates @cargo: crates.io index.crates.io static.crates.io static.rust-lang.org
@debian: deb.debian.org security.debian.org cdn-fastly.deb.debian.org
@github: github.com api.github.com codeload.github.com uploads.github.com gist.github.com *.githubusercontent.com
@gitlab: gitlab.com
@go: proxy.golang.org sum.golang.org go.dev dl.google.com
@huggingface: huggingface.co *.huggingface.co hf.co *.hf.co
@maven: repo.maven.apache.org repo1.maven.org plugins.gradle.org plugins-artifacts.gradle.org services.gradle.org
@npm: registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com nodejs.org
@nuget: api.nuget.org globalcdn.nuget.org
@pypi @pip: pypi.org files.pythonhosted.org
@rubygems: rubygems.org index.rubygems.org
@ubuntu: archive.ubuntu.com *.archive.ubuntu.com security.ubuntu.com ports.ubuntu.com`

// readOnlySuffix makes a preset's name that of its read-only form.
const readOnlySuffix = ":read"

// sharedStorage has the rules that a preset needs on hosts that others use too.
var sharedStorage = map[string][]string{
	"@go": {"GET HEAD storage.googleapis.com/proxy-golang-org-prod/**"},
}

// readingPosts has the POST requests that only read, which a read-only preset allows.
var readingPosts = map[string][]string{
	"@github": {"POST github.com/*/*/git-upload-pack", "POST gist.github.com/*/git-upload-pack", "POST gist.github.com/*/*/git-upload-pack"},
	"@gitlab": {"POST gitlab.com/**/*.git/git-upload-pack"},
	"@npm":    {"POST registry.npmjs.org/-/npm/v1/security/**", "POST registry.yarnpkg.com/-/npm/v1/security/**"},
}

// Presets returns the entries of each preset, by its name with the "@".
func Presets() map[string][]string {
	all := map[string][]string{}
	for line := range strings.Lines(presets) {
		names, _, _ := strings.Cut(line, ":")
		for name := range strings.FieldsSeq(names) {
			all[name], all[name+readOnlySuffix] = preset(name), preset(name+readOnlySuffix)
		}
	}
	return all
}

func preset(name string) []string {
	name, readOnly := strings.CutSuffix(name, readOnlySuffix)
	for line := range strings.Lines(presets) {
		names, hosts, _ := strings.Cut(line, ":")
		if !hasWord(names, name) {
			continue
		}
		entries := strings.Fields(hosts)
		if readOnly {
			for i, host := range entries {
				entries[i] = "GET HEAD " + host
			}
			entries = append(entries, readingPosts[name]...)
		}
		return append(entries, sharedStorage[name]...)
	}
	return nil
}

func parsePreset(name string) (List, error) {
	entries := preset(name)
	if entries == nil {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(Presets())), func(n string) bool { return strings.HasSuffix(n, readOnlySuffix) })
		return nil, fmt.Errorf("there is no preset %q; the presets are %s, each also read-only, as in @npm%s",
			name, strings.Join(names, " "), readOnlySuffix)
	}
	list, err := Parse(entries...)
	for i := range list {
		list[i].Preset = name
	}
	return list, err
}
