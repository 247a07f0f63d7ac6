package project

import (
	"fmt"
	"strings"
	"testing"
)

// cover makes the project live, and describes its mounts.
func (w *world) cover() string {
	w.Helper()
	w.Live = true
	gitDir, mounts, err := w.Covers(w.Context())
	w.check(err)
	w.Mounts = []string{Workspace, gitDir}
	var lines []string
	for _, m := range mounts {
		kind := "hidden"
		if within(m.Source, w.Dir) {
			kind = map[bool]string{true: "read-only", false: "pinned"}[m.ReadOnly]
		}
		w.Mounts, lines = append(w.Mounts, m.Target), append(lines, fmt.Sprint(strings.TrimPrefix(m.Target, Workspace+"/"), " ", kind))
	}
	return strings.Join(lines, ", ")
}

func TestCoversAllThatTellsGitWhatToRun(t *testing.T) {
	w := newWorld(t, someFiles+`
		mkdir -p .husky/_ empty conf; touch conf/git; git config core.hooksPath .husky/_; git config include.path ../conf/git
		git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),empty
		git init -q dir/nested; git worktree add -q --detach linked`)
	w.equal(w.cover(), ".husky read-only, conf pinned, conf/git read-only, dir pinned, dir/nested pinned, dir/nested/.git hidden, "+
		"empty read-only, linked pinned, linked/.git hidden")
	w.host("rm conf/git")
	_, _, err := w.Covers(t.Context())
	w.refused(err, "conf/git")
}

func TestAPartThatHasBecomeALinkIsNotMounted(t *testing.T) {
	w := newWorld(t, someFiles+"; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub; ln -s .. sub")
	w.equal(w.cover(), "")
	w.refused(w.CheckSource(w.Dir+"/sub"), "has become a link")
}

func TestSweepDisablesOnlyWhatCouldRun(t *testing.T) {
	w := newWorld(t, someFiles+"; git init -q users; git -C users config alias.st '!true'")
	w.cover()
	w.host(`git clone -q . cloned; git worktree add -q --detach linked
		git init -q hooked; touch hooked/.git/hooks/post-checkout
		git init -q built.log; git -C built.log config core.fsmonitor true
		git init -q common; echo ../../hooked/.git > common/.git/commondir
		git init -q --bare bare.hutch-disabled; git -C bare.hutch-disabled config core.pager true
		git init -q piped; rm piped/.git/config; mkfifo piped/.git/config
		git init -q ../outside; mkdir pointer link; echo gitdir: ../../outside/.git > pointer/.git; ln -s ../../outside/.git link/.git`)
	w.check(w.Sweep(t.Context()))
	w.check(w.Sweep(t.Context()))
	w.equal(w.host("find . -name '*.hutch-disabled' ! -type d | cut -d/ -f2 | sort | xargs"), "bare.hutch-disabled built.log common hooked link piped pointer")
	if len(w.notices) != 7 {
		t.Errorf("the notices are %q", w.notices)
	}
}
