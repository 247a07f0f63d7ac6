package soak

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

// Each of the bankFaults runs a command and tries to kill it. It then checks the
// sandbox, gives it its next marker, and reports whether the kill came in time.
var bankFaults = map[string]func(*bank) (killed bool){
	"snapshot": killSnapshot,
	"restore":  killRestore,
	"fork":     killFork,
	"copy":     killCopy,
}

// interrupt runs the binary and sends it SIGKILL at a random moment. The first
// command of each kind is left to finish, to learn how long that kind takes.
func (b *bank) interrupt(kind string, args ...string) (killed bool) {
	delay := patience
	span, known := b.spans[kind]
	if known {
		delay = jitter(b.random, span)
	}
	var output strings.Builder
	cmd := b.hutch(args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	must(b.t, cmd.Start())
	started := time.Now()
	timer := time.AfterFunc(delay, func() { cmd.Process.Kill() })
	err := cmd.Wait()
	killed = !timer.Stop() && !cmd.ProcessState.Exited()
	b.last = "hutch " + strings.Join(args, " ")
	switch {
	case killed && known:
		b.last += fmt.Sprintf(", killed at %d of about %d ms", delay.Milliseconds(), span.Milliseconds())
		// The span grows until a command outruns it, so that kills reach the last steps too.
		b.spans[kind] = span + span/20
	case err != nil:
		b.t.Fatalf("%s: %v: %s", b.last, err, &output)
	default:
		b.last += ", which finished"
		b.spans[kind] = time.Since(started)
	}
	return killed
}

// checkUndisturbed follows a command that must not stop the job or change the bank.
func (b *bank) checkUndisturbed(more ...func(*hutch.Sandbox)) {
	b.awaitPulse()
	b.within(b.named(b.name), func(box *hutch.Sandbox) {
		b.audit("the sandbox", box, b.marker)
		for _, check := range more {
			check(box)
		}
		b.mark(box)
	})
}

func killSnapshot(b *bank) bool {
	killed, before := b.interrupt("snapshot", "snapshot", "--name", b.name), b.saved
	b.checkUndisturbed()
	b.auditSnapshots()
	if !killed && b.saved == before {
		b.t.Fatalf("after %s, no new snapshot is listed", b.last)
	}
	return killed
}

func killFork(b *bank) bool {
	name := fmt.Sprint(b.forkPrefix(), b.marker)
	killed := b.interrupt("fork", "fork", "--name", b.name, name)
	b.checkUndisturbed()
	if !killed {
		_, err := hutch.Inspect(b.t.Context(), b.named(name))
		must(b.t, err)
	}
	return killed
}

func killRestore(b *bank) bool {
	killed := b.interrupt("restore", "snapshot", "restore", b.saved)
	markers := []int{b.savedMarker}
	if killed {
		markers = append(markers, b.marker)
	}
	b.within(b.named(b.name), func(box *hutch.Sandbox) {
		b.audit("the sandbox", box, markers...)
		b.mark(box)
		b.startJob(box)
	})
	return killed
}

// killCopy copies in or out. A killed copy may be partial, as that of cp is, but
// the same copy made again over it must be whole.
func killCopy(b *bank) (killed bool) {
	if b.random.IntN(2) == 0 {
		killed = b.interrupt("copy in", "cp", b.parcel+"/.", b.name+":/workspace/parcel")
		b.checkUndisturbed(func(box *hutch.Sandbox) {
			must(b.t, box.CopyIn(b.t.Context(), b.parcel+"/.", "/workspace/parcel"))
			testbox.Output(b.t, box, "diff -r /workspace/ballast /workspace/parcel && rm -r /workspace/parcel")
		})
		return killed
	}
	out := filepath.Join(filepath.Dir(b.parcel), "out")
	defer os.RemoveAll(out)
	killed = b.interrupt("copy out", "cp", b.name+":/workspace/ballast/.", out)
	b.checkUndisturbed(func(box *hutch.Sandbox) {
		must(b.t, box.CopyOut(b.t.Context(), "/workspace/ballast/.", out))
		// A killed process cannot remove its temporary file, so hidden files are not compared.
		if report, err := exec.Command("diff", "-r", "-x", ".*", b.parcel, out).CombinedOutput(); err != nil {
			b.t.Fatalf("after %s, a second copy differs: %v: %s", b.last, err, report)
		}
	})
	return killed
}
