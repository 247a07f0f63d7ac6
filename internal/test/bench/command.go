package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch"
)

// thinking is the least that a model takes between commands.
const thinking = 50 * time.Millisecond

// againstExec times work beside docker exec in a plain container.
func (b *bench) againstExec(ours side) (a, baseline samples, err error) {
	id, err := b.container()
	if err != nil {
		return nil, nil, err
	}
	return sideBySide(10, ours, side{work: b.dockerExec(id), turns: 10})
}

func warmCommand(b *bench) error {
	box, err := b.open(b.cfg)
	if err != nil {
		return err
	}
	// Each command changes the state, and must see the change before it.
	count := 0
	next := func() error {
		out, err := b.script(box, "echo $((++count))")
		if count++; err == nil && out != fmt.Sprint(count) {
			return fmt.Errorf("command %d printed %q: the state was not kept", count, out)
		}
		return err
	}
	ours, theirs, err := b.againstExec(side{work: next, turns: 200})
	if err != nil {
		return err
	}
	reportFaster("warm command, back to back", ours, theirs, 25)
	if ours, theirs, err = b.againstExec(side{work: next, turns: 10, pause: thinking}); err == nil {
		reportFaster("warm command, 50 ms apart", ours, theirs, 25)
	}
	return err
}

func manyFunctions(b *bench) error {
	box, err := b.open(b.cfg)
	if err != nil {
		return err
	}
	var script strings.Builder
	for n := range 500 {
		fmt.Fprintf(&script, "f%d() {\n%s}\n", n, strings.Repeat(`	if [[ $1 == -* ]]; then printf '%s\n' "${1#-}" "$2" >&2; return 1; fi`+"\n", 4))
	}
	if _, err := b.script(box, script.String()); err != nil {
		return err
	}
	ours, theirs, err := b.againstExec(side{turns: 10, pause: thinking, work: func() error {
		_, err := b.script(box, "f499")
		return err
	}})
	if err == nil {
		reportFaster("with 500 functions, 50 ms apart", ours, theirs, 20)
	}
	return err
}

func wholeProcess(b *bench) error {
	binary := os.Getenv("HUTCH_BENCH_BIN")
	if binary == "" {
		return errors.New("HUTCH_BENCH_BIN does not name the hutch binary; run make bench")
	}
	env := []string{"HUTCH_HOME=" + b.cfg.Home, "HUTCH_IMAGE=" + b.cfg.Image}
	b.later(func() error { return hutch.Purge(b.ctx, hutch.Config{Name: "default", Home: b.cfg.Home}) })
	ours, theirs, err := b.againstExec(side{turns: 30, work: func() error { return b.program(nil, env, binary, "exec", "true") }})
	if err == nil {
		reportFaster("hutch exec true, whole process", ours, theirs, 4)
	}
	return err
}
