package main

import (
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch"
)

// flat is how much dearer a command may seem before that is more than noise.
const flat = 1.2

func idleMemory(b *bench) error {
	box, err := b.open(b.cfg)
	if err != nil {
		return err
	}
	info, err := box.Inspect(b.ctx)
	if err == nil {
		err = new(samples).take(100, 0, b.noOp(box))
	}
	if err != nil {
		return err
	}
	time.Sleep(4 * time.Second)
	// RssAnon leaves out the program's text, which the kernel can drop.
	status, err := b.docker("exec", info.Container, "sh", "-c", `for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || cat $p/status; done`)
	if err == nil {
		size := mebibytes(status, "RssAnon:")
		report("idle guest and its shells, private", "", "", fmt.Sprintf("%.1f MiB", size), "8 MiB", size <= 8)
	}
	return err
}

// manySandboxes sends commands round 10 sandboxes, and then round 100.
func manySandboxes(b *bench) error {
	cfg := b.cfg
	cfg.Network = hutch.NetworkNone
	var boxes []*hutch.Sandbox
	among := func(count int) (s samples, err error) {
		for len(boxes) < count {
			box, err := b.open(cfg)
			if err == nil {
				err = b.noOp(box)()
			}
			if err != nil {
				return nil, err
			}
			boxes = append(boxes, box)
		}
		for turn := 0; turn < 3000 && err == nil; turn++ {
			err = s.take(1, 0, b.noOp(boxes[turn%count]))
		}
		return s, err
	}
	few, err := among(10)
	if err != nil {
		return err
	}
	many, err := among(100)
	if err == nil {
		reportTime("among 100 sandboxes, beside 10", many, few, flat)
	}
	return err
}

// manyCommands sets a sandbox that has run 100,000 commands beside a new one.
func manyCommands(b *bench) error {
	old, err := b.open(b.cfg)
	if err == nil {
		err = new(samples).take(100_000, 0, b.noOp(old))
	}
	if err != nil {
		return err
	}
	fresh, err := b.open(b.cfg)
	if err != nil {
		return err
	}
	ours, theirs, err := sideBySide(10, side{work: b.noOp(old), turns: 100}, side{work: b.noOp(fresh), turns: 100})
	if err == nil {
		reportTime("after 100,000 commands, beside none", ours, theirs, flat)
	}
	return err
}
