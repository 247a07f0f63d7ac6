package project

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/guest/worktree"
)

// A repo is one of the user's repositories as it is now.
type repo struct {
	repoState
	git
	gitDir, commonDir string
	sha256            bool
	config            map[string]string
	// place is where the sandbox's copy of it is, from the sandbox's .git.
	place string

	tracked    []file   // as the index has them, with paths from the top of the project
	submodules []string // likewise
}

// openRepo finds the repository of a work tree, and reads its configuration.
func openRepo(ctx context.Context, dir string) (*repo, error) {
	r := &repo{git: userGit(dir), repoState: repoState{Path: "."}, place: ".", config: map[string]string{}}
	var asking errgroup.Group
	for option, answer := range map[string]*string{"--absolute-git-dir": &r.gitDir, "--git-common-dir": &r.commonDir} {
		asking.Go(func() error {
			found, err := r.output(ctx, "", "rev-parse", option)
			*answer = realPath(dir, found)
			return err
		})
	}
	// What the command line sets, which is hutch's doing, comes last and is left out.
	list, err := r.output(ctx, "", "config", "--list", "-z", "--show-scope")
	if err := cmp.Or(asking.Wait(), err); err != nil {
		return nil, err
	}
	for entry := range slices.Chunk(fields(list), 2) {
		key, value, _ := strings.Cut(entry[len(entry)-1], "\n")
		if entry[0] != "command" || key != "core.hookspath" {
			r.config[key] = value
		}
	}
	r.sha256 = r.config["extensions.objectformat"] == "sha256"
	return r, nil
}

// realPath resolves a path that git has given, which may start from dir or from the user's home.
func realPath(dir, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		dir, _ = os.UserHomeDir()
		name = rest
	}
	if !filepath.IsAbs(name) {
		name = dir + "/" + name // cleaning would change what ".." means after a link
	}
	if real, err := filepath.EvalSymlinks(name); err == nil {
		return real
	}
	return filepath.Clean(name)
}

// readHead reads the current branch and commit.
func (r *repo) readHead(ctx context.Context) (err error) {
	if r.Branch, err = r.optional(ctx, "symbolic-ref", "-q", "HEAD"); err == nil {
		r.Commit, err = r.optional(ctx, "rev-parse", "-q", "--verify", "HEAD")
	}
	return err
}

// readRefs leaves out the stash, and all else that a clone would.
func (r *repo) readRefs(ctx context.Context) error {
	list, err := r.output(ctx, "", "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes")
	r.Refs = map[string]string{}
	for line := range strings.Lines(list) {
		id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		r.Refs[name] = id
	}
	shallow, _ := os.ReadFile(filepath.Join(r.commonDir, "shallow"))
	r.Shallow = strings.Fields(string(shallow))
	return err
}

func (r *repo) readIndex(ctx context.Context) error {
	list, err := r.output(ctx, "", "ls-files", "--stage", "-z")
	for _, entry := range fields(list) {
		about, name, _ := strings.Cut(entry, "\t")
		f, isSubmodule := parseEntry(about, 1)
		if f.Path = name; r.Path != "." {
			f.Path = string(r.Path) + "/" + name
		}
		if isSubmodule {
			r.submodules = append(r.submodules, f.Path)
		} else {
			r.tracked = append(r.tracked, f)
		}
	}
	r.submodules = slices.Compact(r.submodules) // a conflict lists a path several times
	return err
}

// parseEntry reads words of git's of which the first is a mode, and another is a hash.
func parseEntry(about string, hashAt int) (f file, isSubmodule bool) {
	words := strings.Fields(about)
	if len(words) <= hashAt {
		return f, false
	}
	hash, _ := hex.DecodeString(words[hashAt])
	f.Hash = string(hash)
	f.Mode = map[string]worktree.Mode{"100644": worktree.Regular, "100755": worktree.Executable, "120000": worktree.Link}[words[0]]
	return f, words[0] == "160000"
}

// committed lists the files of one of the repository's commits. "" has none.
func (g git) committed(ctx context.Context, commit string) (files []file, err error) {
	if commit == "" {
		return nil, nil
	}
	list, err := g.output(ctx, "", "ls-tree", "-r", "-z", "--full-tree", commit)
	for _, entry := range fields(list) {
		about, name, _ := strings.Cut(entry, "\t")
		if f, isSubmodule := parseEntry(about, 2); !isSubmodule {
			f.Path = name
			files = append(files, f)
		}
	}
	slices.SortFunc(files, byPath)
	return files, err
}

// A checkout is the user's work tree as git knows it now.
type checkout struct {
	repos []*repo // the top one first; none for a plain directory
	// vacant has the submodules that are not checked out.
	vacant  []string
	tracked []file
	sha256  bool
	ignore  string
}

// readCheckout reads the user's repository, and those of its submodules.
func (p *Project) readCheckout(ctx context.Context) (*checkout, error) {
	c := &checkout{}
	if !p.hasRepository() {
		return c, nil
	}
	top, err := openRepo(ctx, p.Dir)
	if err != nil {
		return nil, err
	}
	c.repos, c.sha256, c.ignore = []*repo{top}, top.sha256, top.ignorePatterns()
	for i := 0; i < len(c.repos); i++ {
		r := c.repos[i]
		var reading errgroup.Group
		reading.Go(func() error { return cmp.Or(r.readHead(ctx), r.readRefs(ctx)) })
		if err := cmp.Or(r.readIndex(ctx), reading.Wait()); err != nil {
			return nil, err
		}
		c.tracked = append(c.tracked, r.tracked...)
		for _, name := range r.submodules {
			sub, err := p.openSubmodule(ctx, top, name)
			if err != nil {
				return nil, err
			} else if sub == nil {
				c.vacant = append(c.vacant, name)
			} else {
				c.repos = append(c.repos, sub)
			}
		}
	}
	slices.SortStableFunc(c.tracked, byPath)
	c.tracked = slices.CompactFunc(c.tracked, func(a, b file) bool { return a.Path == b.Path })
	return c, nil
}

// hasRepository is false under a live project whose .git no mount covers, as the sandbox may have made it.
func (p *Project) hasRepository() bool {
	return isWorkTree(p.Dir) && (!p.Live || slices.Contains(p.Mounts, MountedGitDir))
}

// openSubmodule returns nil unless the submodule's repository is one that no sandbox could have written.
func (p *Project) openSubmodule(ctx context.Context, top *repo, name string) (*repo, error) {
	dir := filepath.Join(p.Dir, name)
	if realPath(p.Dir, name) != dir {
		return nil, nil
	}
	gitDir := followDotGit(dir)
	inPlace := gitDir == filepath.Join(dir, ".git") && !p.Live
	if !exists(filepath.Join(gitDir, "HEAD")) || !inPlace && !isBelow(gitDir, top.commonDir) {
		return nil, nil
	}
	r, err := openRepo(ctx, dir)
	if err != nil {
		return nil, err
	}
	r.Path, r.place = wire.Text(name), "modules/"+name
	if rel, ok := strings.CutPrefix(gitDir, top.gitDir+"/modules/"); ok {
		r.place = "modules/" + rel
	}
	return r, nil
}

// ignorePatterns returns those that are not in the work tree: the user's own, and then the repository's.
func (r *repo) ignorePatterns() string {
	personal, stated := r.config["core.excludesfile"]
	if !stated {
		personal = filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config"), "git", "ignore")
	}
	first, _ := readSmall(realPath(r.dir, personal))
	second, _ := readSmall(filepath.Join(r.commonDir, "info", "exclude"))
	return first + "\n" + second
}

// base describes the checkout, without its files.
func (c *checkout) base() *base {
	b := &base{SHA256: c.sha256, Ignore: wire.Text(c.ignore)}
	for _, r := range c.repos {
		b.Repos = append(b.Repos, r.repoState)
	}
	return b
}

// repo returns the base's state of the repository at a path, or nil.
func (b *base) repo(path wire.Text) *repoState {
	for i := range b.Repos {
		if b.Repos[i].Path == path {
			return &b.Repos[i]
		}
	}
	return nil
}

// tips lists the commits and tags that lead to all of the history.
func (s *repoState) tips() []string {
	tips := append(slices.Collect(maps.Values(s.Refs)), s.Commit)
	slices.Sort(tips)
	return slices.DeleteFunc(slices.Compact(tips), func(id string) bool { return id == "" })
}

// pack adds the repository's history and staged files to the store, and returns the new
// files there. It leaves out what the sandbox got with since, which may be nil.
func (r *repo) pack(ctx context.Context, o objects, since *repoState) (files []string, err error) {
	revisions := r.tips()
	if since != nil {
		for _, id := range since.tips() {
			revisions = append(revisions, "^"+id)
		}
		if since.Commit != "" {
			revisions = append(revisions, "^"+since.Commit+"^{tree}")
		}
	}
	prefix := filepath.Join(o.dir, "objects", "pack", "pack")
	g := r.with("GIT_OBJECT_DIRECTORY="+filepath.Join(o.dir, "objects"),
		"GIT_ALTERNATE_OBJECT_DIRECTORIES="+quote(filepath.Join(r.commonDir, "objects")))
	// Without a window, git keeps the deltas that it has and looks for no others.
	names, err := g.output(ctx, strings.Join(append(revisions, ""), "\n"), "-c", "pack.writeReverseIndex=false", "-c", "pack.compression=1",
		"pack-objects", "-q", "--revs", "--indexed-objects", "--missing=allow-any", "--non-empty", "--delta-base-offset", "--window=0", prefix)
	for name := range strings.FieldsSeq(names) {
		files = append(files, prefix+"-"+name+".pack", prefix+"-"+name+".idx")
	}
	return files, err
}

// carriedKeys are all that the sandbox gets of the user's git configuration. Others hold credentials, or name programs.
var carriedKeys = []string{"user.name", "user.email", "core.autocrlf", "core.eol", "core.sparsecheckout", "core.sparsecheckoutcone"}

// sandboxConfig is the config of the sandbox's copy of the repository.
func (p *Project) sandboxConfig(c *checkout, r *repo) string {
	// With these, the times that a copy keeps are enough for the user's index to be right there too.
	config := formatConfig(r.sha256) + "[core]\n\tbare = false\n\tlogallrefupdates = true\n\tcheckStat = minimal\n\ttrustctime = false\n"
	set := func(key, value string) {
		section, name, _ := strings.Cut(key, ".")
		config += fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", section, name, strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value))
	}
	if r.Path != "." {
		set("core.worktree", path.Join(p.Path, string(r.Path)))
	}
	if len(r.submodules) > 0 {
		set("submodule.active", ".")
	}
	// Git fails in a submodule whose .git is covered by an empty directory.
	if p.Live && slices.ContainsFunc(c.vacant, func(name string) bool { return exists(filepath.Join(p.Dir, name, ".git")) }) {
		set("diff.ignoreSubmodules", "all")
	}
	for _, key := range carriedKeys {
		if value := r.config[key]; value != "" {
			set(key, value)
		}
	}
	return config
}

// sendRepo writes a repository that the sandbox lacks, without its objects.
func (p *Project) sendRepo(w writer, c *checkout, r *repo) error {
	at := func(name string) string { return path.Join(r.place, name) }
	for _, dir := range []string{"hooks", "objects/pack", "refs/heads", "refs/tags"} {
		w.dir(at(dir))
	}
	w.text(at("config"), p.sandboxConfig(c, r))
	w.text(at("info/exclude"), r.ignorePatterns())
	var refs strings.Builder
	for _, name := range slices.Sorted(maps.Keys(r.Refs)) {
		fmt.Fprintf(&refs, "%s %s\n", r.Refs[name], name)
	}
	w.text(at("packed-refs"), refs.String())
	return cmp.Or(w.hostFile(at("info/sparse-checkout"), filepath.Join(r.gitDir, "info", "sparse-checkout")), r.sendHead(w))
}

// sendHead gives the sandbox's repository the user's index and current branch.
func (r *repo) sendHead(w writer) error {
	entries, err := os.ReadDir(r.gitDir)
	for _, entry := range slices.Backward(entries) {
		if name := entry.Name(); name == "index" || strings.HasPrefix(name, "sharedindex.") {
			err = cmp.Or(err, w.hostFile(path.Join(r.place, name), filepath.Join(r.gitDir, name)))
		}
	}
	if r.Branch == "" {
		w.text(path.Join(r.place, "HEAD"), r.Commit+"\n")
	} else {
		w.text(path.Join(r.place, "HEAD"), "ref: "+r.Branch+"\n")
	}
	return err
}

// sendObjects writes the files that pack returned.
func (r *repo) sendObjects(w writer, packs []string) error {
	if len(r.Shallow) > 0 {
		w.text(path.Join(r.place, "shallow"), strings.Join(r.Shallow, "\n")+"\n")
	}
	for _, pack := range packs {
		if err := w.hostFile(path.Join(r.place, "objects/pack", filepath.Base(pack)), pack); err != nil {
			return err
		}
	}
	return nil
}

// gitFile is the content of a submodule's .git in the sandbox.
func (p *Project) gitFile(r *repo) string { return "gitdir: " + path.Join(p.gitDir(), r.place) + "\n" }
