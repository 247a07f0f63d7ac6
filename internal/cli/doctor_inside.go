package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// examineInside has the checks that look at a sandbox as its commands find it.
func examineInside(ctx context.Context, checks *checklist, box *hutch.Sandbox) {
	info, err := box.Inspect(ctx)
	var measures *wire.Measures
	if err == nil {
		measures, err = (*sandbox.Handle)(box).Measure(ctx)
	}
	if err != nil {
		checks.fail("limits", err, "see that the engine is healthy, and try again")
		return
	}
	var unenforced []string
	if info.Details, unenforced = withMeasures(*info.Details, measures); unenforced != nil {
		err = fmt.Errorf("the engine reports a limit on %s, but inside the sandbox has %s", strings.Join(unenforced, " and "), describeLimits(info))
	}
	checks.record("limits", describeLimits(info)+" ("+limitsSource(measures)+")", err,
		"give the engine its cgroup controllers; a rootless one needs cgroup v2 and a systemd session, which loginctl enable-linger keeps")
	checks.record("signals", "a command can end a process that it has started", trySignal(ctx, box),
		"see that no security profile, such as AppArmor's, keeps the container's processes from signalling each other")
	for _, mount := range info.Mounts {
		for _, access := range measures.Mounts {
			if access.Target == mount.Target && !mount.ReadOnly {
				examineMount(ctx, checks, box, info, mount, access)
			}
		}
	}
}

func describeLimits(info hutch.Info) string {
	var limits []string
	for _, row := range limitRows(info) {
		limits = append(limits, strings.Join(row, " "))
	}
	return strings.Join(limits, ", ")
}

// trySignal uses no program but the shell, which is all that an image needs to have.
func trySignal(ctx context.Context, box *hutch.Sandbox) error {
	res, err := box.Exec(ctx, hutch.Command{Script: "while :; do :; done & kill -9 $!; wait $!", Timeout: 20 * time.Second})
	if err == nil && res.ExitCode != 128+9 {
		err = fmt.Errorf("kill did not end a process: %.200s", res.Stderr)
	}
	return err
}

func examineMount(ctx context.Context, checks *checklist, box *hutch.Sandbox, info hutch.Info, mount hutch.Mount, access wire.Access) {
	worksThere := strings.HasPrefix(info.Workdir+"/", mount.Target+"/")
	switch {
	case access.CannotWrite == "" && mount.Type == "bind" && (mount.Target == info.HostDirMount || !strings.HasPrefix(mount.Source, info.Files+"/") || info.Files == ""):
		examineOwner(ctx, checks, box, mount, mount.Target == info.HostDirMount)
	case access.CannotWrite == "":
		checks.pass("mount", mount.Target+" is "+describeAccess(access))
	case worksThere:
		checks.fail("mount", errors.New(mount.Target+" "+describeAccess(access)), "let the user "+info.User+" write there, or set host_user")
	case mount.Type == "tmpfs" || mount.Target == "/root":
		checks.pass("mount", fmt.Sprintf("%s is closed to the user %s, as in the image", mount.Target, info.User))
	default:
		checks.warn("mount", mount.Target+" "+describeAccess(access))
	}
}

// examineOwner writes a file in a directory of the user's, and looks at it from the host.
func examineOwner(ctx context.Context, checks *checklist, box *hutch.Sandbox, mount hutch.Mount, given bool) {
	if source, err := os.Stat(mount.Source); err != nil || !source.IsDir() {
		checks.pass("mount", mount.Target+" is writable")
		return
	}
	name := ".hutch-doctor-" + strings.ToLower(rand.Text()[:8])
	err := box.WriteFile(ctx, path.Join(mount.Target, name), strings.NewReader(""))
	defer box.Remove(context.WithoutCancel(ctx), path.Join(mount.Target, name))
	var file os.FileInfo
	for deadline := time.Now().Add(2 * time.Second); err == nil; time.Sleep(20 * time.Millisecond) {
		file, err = os.Stat(filepath.Join(mount.Source, name))
		if err != nil || !given || isMine(file) || time.Now().After(deadline) {
			break
		}
	}
	switch {
	case err != nil:
		checks.fail("mount", cmp.Or(ctx.Err(), err), "see that the engine shares "+mount.Source+" with this machine")
	case isMine(file):
		checks.pass("mount", fmt.Sprintf("%s is writable, and a new file in %s is yours", mount.Target, mount.Source))
	default:
		checks.warn("mount", fmt.Sprintf("%s is writable, but a new file in %s is another user's; with host_user it is yours", mount.Target, mount.Source))
	}
}
