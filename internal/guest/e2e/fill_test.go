package e2e

import (
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestAHeldEntrypointSeesTheMountsOnceTheyAreFilled(t *testing.T) {
	eachEngine(t, func(t *testing.T, e testenv.Engine) {
		image := e.Derive(t, testenv.Debian, `ENTRYPOINT ["sh", "-c", "cat /workspace/data >/tmp/seen; exec \"$0\""]`)
		w := open(t, e, func(c *hutch.Config) { c.Image = image })
		w.shell(t, `mkdir -m 750 /source && echo restored >/source/data && chmod 640 /source/data && chown 7:8 /source/data &&
			sed -i 's/^{/{"held":true,/' `+wire.BootFile)
		e.CLI(t, "restart", w.container)

		h := w.connect(t)
		h.call(t, wire.Request{Op: wire.OpHello, Hold: true})
		copying := wire.Request{Op: wire.OpCopy, Path: "/source", To: "/workspace"}
		if _, err := h.send(t, copying).RecvReply(nil); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("a copy without System gave %v", err)
		}
		copying.System = true
		h.call(t, copying)
		time.Sleep(glance)
		if _, err := h.send(t, wire.Request{Op: wire.OpStat, Path: "/tmp/seen", System: true}).RecvReply(nil); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the entrypoint has run: %v", err)
		}
		h.call(t, wire.Request{Op: wire.OpHello})
		if got := h.read(t, "/tmp/seen"); got != "restored\n" {
			t.Errorf("the entrypoint saw %q", got)
		}
		testbox.Want(t, w, "find /workspace/data -printf '%U:%G %m'", "7:8 640")
	})
}
