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

// Root has every right, so this tells most when another user runs it.
func TestSweepIsNotKeptOutByModes(t *testing.T) {
	w := newWorld(t, someFiles)
	w.cover()
	w.host(`for name in fixed unlisted/deep; do git init -q $name; git -C $name config core.fsmonitor true; done
		chmod 555 fixed/.git; chmod 311 unlisted`)
	w.check(w.Sweep(t.Context()))
	w.equal(w.host("ls -ld fixed/.git unlisted | cut -c1-10; chmod 755 fixed/.git unlisted; find . -name HEAD.hutch-disabled | sort"),
		"dr-xr-xr-x\nd-wx--x--x\n./fixed/.git/HEAD.hutch-disabled\n./unlisted/deep/.git/HEAD.hutch-disabled")
}

func TestHooksThatAreNewerThanTheContainerAreFound(t *testing.T) {
	w := newWorld(t, someFiles+"; mkdir -p .husky/_; touch .husky/_/pre-commit; git config core.hooksPath .husky/_")
	w.cover()
	w.check(w.CheckHooks(t.Context()))
	for _, change := range []string{
		"git config core.hooksPath dir",
		"git config --unset core.hooksPath; mkdir -p .git/hooks; ln -s ../../dir/a .git/hooks/pre-commit",
		"rm .git/hooks/pre-commit; git config include.path ../dir/a",
	} {
		before := w.HostMoved()
		w.host(": > dir/a; " + change)
		w.refused(w.CheckHooks(t.Context()), "/repo/dir")
		if w.HostMoved() == before {
			t.Errorf("%s goes unnoticed", change)
		}
	}
}
