package project

import (
	"context"
	"io"
	"path"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/worktree"
)

// runUnasked has, for each tool that runs what a project's files say without being asked to,
// the names of those files or of their directories. They count at any depth, and in any case.
var runUnasked = map[string][]string{
	"direnv":            {".envrc"},
	"mise":              {"mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", ".mise"},
	"a coding agent":    {".mcp.json", ".claude", ".codex", ".cursor", ".gemini", ".opencode", "opencode.json", "opencode.jsonc"},
	"an editor":         {".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".exrc", ".nvim.lua", ".dir-locals.el"},
	"git":               {".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".gitmodules", ".gitconfig"},
	"CI":                {".github/workflows", ".github/actions", ".gitlab-ci.yml", ".circleci"},
	"a package manager": {"package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", ".cargo", "build.rs", "setup.py"},
	"Python":            {"conftest.py", "sitecustomize.py"},
	"a debugger":        {".gdbinit", ".lldbinit"},
}

// warning says why a changed file deserves a look before anything else is done, or returns "".
func warning(name string) string {
	first, by := len(name)+1, ""
	name = "/" + strings.ToLower(name) + "/"
	for tool, names := range runUnasked {
		for _, known := range names {
			if at := strings.Index(name, "/"+known+"/"); at >= 0 && at < first {
				first, by = at, tool+" may run what it says, unasked"
			}
		}
	}
	return by
}

// describe returns the edits as changes, with their warnings.
func (p *Project) describe(ctx context.Context, o objects, edits []edit) ([]Change, error) {
	changes := make([]Change, len(edits))
	var links []file
	var linkChanges []*Change
	for i, e := range edits {
		changes[i] = Change{Path: e.path(), Kind: "modified", Warning: warning(e.path())}
		if e.adds() {
			changes[i].Kind = "added"
		} else if e.deletes() {
			changes[i].Kind, changes[i].Warning = "deleted", ""
		}
		if e.new.Mode == worktree.Link {
			links, linkChanges = append(links, e.new), append(linkChanges, &changes[i])
		}
	}
	return changes, o.contents(ctx, links, func(i int, f file, content io.Reader) error {
		target, err := io.ReadAll(content)
		if !staysInside(f.Path, string(target)) {
			linkChanges[i].Warning = "it is a link that leads out of the project, or into .git"
		}
		return err
	})
}

// staysInside reports whether a link leads to a file of the project's, whatever other links that do so it passes.
func staysInside(link, target string) bool {
	descended := false
	for step := range strings.SplitSeq(target, "/") {
		if step == ".." && descended {
			return false
		}
		descended = descended || step != ".." && step != "."
	}
	resolved := path.Join(path.Dir(link), target)
	return !path.IsAbs(target) && (resolved == "." || checkPath(resolved) == nil)
}
