package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch-sandbox/hutch"
)

// The tree is like a project with its dependencies: 200 MB in 20,000 files of
// mixed sizes, with 20 files in a directory and 10 such directories in a package.
const (
	treeFiles    = 20_000
	meanFileSize = 10_000
)

func writeTree(root string) error {
	content := make([]byte, 2*meanFileSize)
	random := rand.NewChaCha8([32]byte{})
	for i := range treeFiles {
		dir := filepath.Join(root, fmt.Sprint("package", i/200), fmt.Sprint("dir", i/20%10))
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		size := meanFileSize * (2*(i%20) + 1) / 20
		random.Read(content[:size])
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint("file", i)), content[:size], 0o644); err != nil {
			return err
		}
	}
	return nil
}

// A turn is work to time, and the work that then undoes it, which is not timed.
type turn struct{ timed, undo work }

// interleave times each turn once in each round, after a round to warm up. The
// disk is flushed before each, so that no turn pays for the writes of another.
func (b *bench) interleave(rounds int, turns ...turn) ([]samples, error) {
	all := make([]samples, len(turns))
	for round := range rounds + 1 {
		for i, t := range turns {
			if err := b.program(nil, nil, "sync"); err != nil {
				return nil, err
			}
			if err := all[i].take(1, 0, t.timed); err != nil {
				return nil, err
			}
			if err := t.undo(); err != nil {
				return nil, err
			}
		}
		if round == 0 {
			clear(all)
		}
	}
	return all, nil
}

// An operation prepares the turn that forks or restores a sandbox. The turn's undo
// first checks that the result has as many files as the sandbox had.
type operation func(box *hutch.Sandbox, files int) (turn, error)

// againstCopy times an operation on two named, persistent sandboxes: an empty one
// beside docker run, and one that has the tree beside cp -a of that tree.
func (b *bench) againstCopy(what string, prepare operation) error {
	// The tree is in hutch's state directory, so cp works on the same disk as hutch.
	tree, duplicate := filepath.Join(b.cfg.Home, "tree"), filepath.Join(b.cfg.Home, "duplicate")
	if err := writeTree(tree); err != nil {
		return err
	}
	emptyBox, err := b.openNamed("empty")
	if err != nil {
		return err
	}
	fullBox, err := b.openNamed("full")
	if err != nil {
		return err
	}
	if err := fullBox.CopyIn(b.ctx, tree, "/workspace"); err != nil {
		return err
	}
	emptyTurn, err := prepare(emptyBox, 0)
	if err != nil {
		return err
	}
	fullTurn, err := prepare(fullBox, treeFiles)
	if err != nil {
		return err
	}
	copyTurn := turn{
		timed: func() error { return b.program(nil, nil, "cp", "-a", tree, duplicate) },
		undo:  func() error { return os.RemoveAll(duplicate) },
	}
	var container string
	runTurn := turn{
		timed: func() (err error) {
			if container, err = b.container(); err != nil {
				return err
			}
			return b.dockerExec(container)()
		},
		undo: func() error { return b.remove(container) },
	}
	all, err := b.interleave(5, runTurn, emptyTurn, fullTurn, copyTurn)
	if err != nil {
		return err
	}
	run, empty, full, copied := all[0], all[1], all[2], all[3]
	var added samples
	for i := range full {
		added = append(added, full[i]-empty[i])
	}
	report("empty "+what+" to first result", empty, run, fmt.Sprintf("%.2fx the time", empty.over(run)), "none", true)
	reportTime("20,000 files add to a "+what, added, copied, 2)
	return nil
}

func (b *bench) named(name string) hutch.Config {
	cfg := b.cfg
	cfg.Name = name
	return cfg
}

// openNamed opens a sandbox that is purged when the row ends.
func (b *bench) openNamed(name string) (*hutch.Sandbox, error) {
	box, err := hutch.Open(b.ctx, b.named(name))
	if err == nil {
		b.later(func() error { return b.purge(box) })
	}
	return box, err
}

func (b *bench) purge(box *hutch.Sandbox) error {
	return errors.Join(box.Close(), hutch.Purge(context.WithoutCancel(b.ctx), b.named(box.Name())))
}

func (b *bench) wantFiles(box *hutch.Sandbox, files int) error {
	count, err := b.script(box, "find /workspace -type f | wc -l")
	if err == nil && count != fmt.Sprint(files) {
		return fmt.Errorf("the sandbox %s has %s files, not %d", box.Name(), count, files)
	}
	return err
}

func forks(b *bench) error {
	return b.againstCopy("fork", func(box *hutch.Sandbox, files int) (turn, error) {
		var fork *hutch.Sandbox
		return turn{
			timed: func() (err error) {
				if fork, err = box.Fork(b.ctx, "fork"); err != nil {
					return err
				}
				if err := b.noOp(fork)(); err != nil {
					return errors.Join(err, b.purge(fork))
				}
				return nil
			},
			undo: func() error { return errors.Join(b.wantFiles(fork, files), b.purge(fork)) },
		}, nil
	})
}

// restores go back over a sandbox that still has the files, as a user's would.
func restores(b *bench) error {
	return b.againstCopy("restore", func(box *hutch.Sandbox, files int) (turn, error) {
		saved, err := box.Snapshot(b.ctx, "")
		if err != nil {
			return turn{}, err
		}
		b.later(func() error { return hutch.RemoveSnapshot(b.ctx, b.cfg, saved.ID) })
		return turn{
			timed: func() error {
				if err := box.Restore(b.ctx, saved.ID); err != nil {
					return err
				}
				return b.noOp(box)()
			},
			undo: func() error {
				b.awaitDeletion()
				return b.wantFiles(box, files)
			},
		}, nil
	})
}

// awaitDeletion waits for the files that a restore has replaced to go, which
// would otherwise slow the baseline's next turn.
func (b *bench) awaitDeletion() {
	for b.ctx.Err() == nil {
		if old, _ := filepath.Glob(filepath.Join(b.cfg.Home, "sandboxes", "*", "*.old-*")); old == nil {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}
