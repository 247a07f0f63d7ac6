package e2e

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestATimeoutEndsAProcessThatLoweredItsLimits(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		w := open(t, e, nil)
		const erase = "ulimit -x 100; ulimit -m 100; ulimit -x 100; "
		testbox.Output(t, w, erase+"setsid -f sleep 98")
		for _, lower := range []string{"ulimit -x 100; ", erase} {
			res, err := w.Exec(t.Context(), hutch.Command{Script: lower + "setsid -f sleep 99; sleep 97", Timeout: time.Second})
			if err != nil || !res.TimedOut {
				t.Fatalf("it ended as %+v, %v", res, err)
			}
			testbox.Want(t, w, "pgrep -ax sleep | cut -d' ' -f2-", "sleep 98")
		}
	})
}

func TestANameCannotForgeALineOfANoticeOrAnError(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		w := open(t, e, nil)
		testbox.Output(t, w, `d=$'/tmp/a\nhutch: forged\xc2\x9b'; mkdir "$d"; cd "$d"; rmdir "$d"`)
		res, err := w.Run(t.Context(), ":")
		must(t, err)
		_, err = w.Exec(t.Context(), hutch.Command{Script: ":", Dir: "below"})
		if err == nil {
			t.Fatal("a command ran in a directory that is gone")
		}
		for _, text := range []string{strings.Join(res.Notices, " "), err.Error()} {
			if !strings.Contains(text, `/tmp/a\nhutch: forged\u009b`) {
				t.Errorf("the name is not escaped in %q", text)
			}
		}
	})
}

func TestAJobGetsItsSignal(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		w, ctx := open(t, e, nil), t.Context()
		job := w.start(t, hutch.Command{Script: "trap 'exit 7' TERM; touch /tmp/trapped; while :; do sleep 0.1; done"})
		w.until(t, "test -e /tmp/trapped")
		if err := job.Signal(ctx, nil); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("no signal gave %v", err)
		}
		must(t, job.Signal(ctx, syscall.SIGTERM))
		if info, err := job.Wait(ctx); err != nil || info.ExitCode != 7 {
			t.Errorf("it ended as %+v, %v", info, err)
		}
		if err := job.Signal(ctx, syscall.SIGTERM); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("after its end the error is %v", err)
		}
	})
}
