package main

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch"
)

const projectFiles = 50_000

// makeRepository commits source files of about 2 kB, 20 to a directory, and packs them as a clone has them.
func (b *bench) makeRepository(dir string) error {
	random, old := rand.New(rand.NewPCG(1, 2)), time.Now().Add(-time.Hour)
	for i := range projectFiles {
		var text []byte
		for range 20 + random.IntN(80) {
			text = fmt.Appendf(text, "\tvalue%d := compute(%d, other)\n", random.IntN(1000), random.IntN(1e6))
		}
		name := filepath.Join(dir, fmt.Sprintf("part%d/package%d/file%d.go", i/1000, i/20, i))
		if err := cmp.Or(os.MkdirAll(filepath.Dir(name), 0o777), os.WriteFile(name, text, 0o666), os.Chtimes(name, old, old)); err != nil {
			return err
		}
	}
	return b.program(nil, nil, "sh", "-ec", `cd "$0"; printf '*.o\nbuild/\n' > .gitignore; git init -q
		git -c core.bigFileThreshold=1 add -A; git -c user.name=b -c user.email=b@example.com -c gc.auto=0 commit -qm files
		git repack -adq --window=0`, dir)
}

func projects(b *bench) error {
	work, err := os.MkdirTemp(filepath.Dir(b.cfg.Home), "bench")
	if err != nil {
		return err
	}
	b.later(func() error { return os.RemoveAll(work) })
	repository := filepath.Join(work, "repository")
	if err := b.makeRepository(repository); err != nil {
		return err
	}
	// Nothing is deleted before the end, since a disk is slow for a while after that.
	var box *hutch.Sandbox
	timeOpen := func(s *samples, name string, project hutch.Project) error {
		cfg := b.cfg
		cfg.Name, cfg.Project, cfg.HostDir, cfg.DropUnapplied = name, project, repository, true
		b.later(func() error { return hutch.Purge(b.ctx, cfg) })
		syscall.Sync()
		return s.take(1, 0, func() (err error) {
			box, err = b.open(cfg)
			return err
		})
	}
	var empty, copies, clones samples
	for round := range 3 {
		if err := cmp.Or(timeOpen(&empty, fmt.Sprint("empty", round), ""), timeOpen(&copies, fmt.Sprint("copy", round), hutch.ProjectCopy)); err != nil {
			return err
		}
		copies[round] -= empty[round]
		syscall.Sync()
		clone := filepath.Join(work, fmt.Sprint("clone", round))
		if err := clones.take(1, 0, func() error { return b.program(nil, nil, "git", "clone", "-q", repository, clone) }); err != nil {
			return err
		}
	}
	reportTime("what a project of 50,000 files adds", copies, clones, 2)

	const edit = "for i in 1 2 3 4 5 6 7 8 9; do echo edited >> part0/package0/file$i.go; done; echo new > new.go"
	if _, err := b.script(box, edit); err != nil {
		return err
	} else if err := b.program(nil, nil, "sh", "-ec", `cd "$0"; `+edit, repository); err != nil {
		return err
	}
	syscall.Sync()
	diff := func() error {
		files, err := box.Diff(b.ctx, io.Discard, hutch.DiffOptions{})
		if err == nil && len(files) != 10 {
			err = fmt.Errorf("the diff has %d files", len(files))
		}
		return err
	}
	status := func() error { return b.program(nil, nil, "git", "-C", repository, "status") }
	ours, theirs, err := sideBySide(15, side{work: diff, turns: 1}, side{work: status, turns: 1})
	if err == nil {
		reportTime("its diff", ours, theirs, 2)
	}
	return err
}
