package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

var errVanished = errors.New("the container exited at once, and was removed")

// explainFailure says why the guest of a container just started did not answer.
func (m *Manager) explainFailure(ctx context.Context, id string, r *Record, cause error) error {
	if _, answered := errors.AsType[*wire.Error](cause); answered || ctx.Err() != nil {
		return cause
	}
	// The engine may take a moment to notice that the container has ended.
	c, err := m.Engine.Find(ctx, id)
	for tries := 0; err == nil && c.State == engine.Running && tries < 10 && sleep(ctx, 100*time.Millisecond) == nil; tries++ {
		c, err = m.Engine.Find(ctx, id)
	}
	if errors.Is(err, engine.ErrNotFound) || err == nil && c.State == engine.Removing {
		return errVanished
	} else if err != nil {
		return err
	}
	text := fmt.Sprintf("the container of %s exited with code %d as it started", r.Settings.Image, c.ExitCode)
	if c.State == engine.Running {
		text = fmt.Sprintf("the guest in %s does not answer: %v", r.Settings.Image, cause)
	} else if c.OOMKilled {
		text += ", out of memory"
	}
	log, err := m.Engine.Logs(ctx, id)
	if errors.Is(err, engine.ErrNotFound) || errors.Is(err, engine.ErrConflict) {
		return errVanished
	}
	if log = strings.TrimSpace(log); log != "" {
		text += "; its log ends:\n" + wire.Printable(log[max(0, len(log)-1024):])
	}
	return m.withRemedy(ctx, r, errors.New(text))
}

const noSignalsRemedy = "AppArmor does this when crun runs a container with no-new-privileges. " +
	`Use a rootless engine, or runc (for Podman, set runtime = "runc" under [engine] in containers.conf), ` +
	"or give up that protection with --security-opt=no-new-privileges=false in extra_args"

// withRemedy adds the next step to a failure to start, where the cause is known.
func (m *Manager) withRemedy(ctx context.Context, r *Record, err error) error {
	facts, _ := m.Engine.Facts(ctx)
	text := strings.ToLower(err.Error())
	snapCompat := r.Settings.SnapCompat != nil && *r.Settings.SnapCompat
	switch {
	case strings.Contains(text, "may not send signals"):
		return fmt.Errorf("%w\n%s", err, noSignalsRemedy)
	case strings.Contains(text, "exec format error") || facts.Arch != "" && facts.Arch != r.Image.Arch && !errors.Is(err, engine.ErrNoSource) && strings.Contains(text, "exec"):
		return fmt.Errorf("the image %s is for %s, which the engine's %s CPU cannot run; use an image for %[3]s, or install emulation (qemu-user-static)",
			r.Settings.Image, r.Image.Arch, facts.Arch)
	case !snapCompat && strings.Contains(text, "operation not permitted") && (facts.Snap || strings.Contains(text, "exec "+wire.Program)):
		return fmt.Errorf("%w\nDocker's snap refuses every program under no-new-privileges; if that is this engine, set snap_compat: true", err)
	}
	return err
}
