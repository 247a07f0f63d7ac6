package conformance

import (
	"errors"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

// testLasting follows one named sandbox through its life.
func testLasting(t *testing.T, target Target) {
	cfg, ctx := target.Config(t), t.Context()
	cfg.Name, cfg.Network = "lasting", hutch.NetworkNone
	const look = `echo "$PWD $STATE $(greet) $(cat /opt/layer ~/home /workspace/work)"`
	const saved = "/etc 1 hi layer\nhome\nwork"

	first := testbox.Open(t, cfg)
	testbox.Output(t, first, "echo layer >/opt/layer; echo home >~/home; echo work >/workspace/work; cd /etc; STATE=1; greet() { echo hi; }")
	job, err := first.Start(ctx, hutch.Command{Script: "head -n1"})
	must(t, errors.Join(err, first.Close(), first.Close()))
	_, err = first.Run(ctx, "true")
	equal(t, "after Close", err, hutch.ErrClosed)

	box := testbox.Open(t, cfg)
	testbox.Want(t, box, look, saved)
	job = box.Job(job.ID())
	must(t, job.Write(ctx, strings.NewReader("from another\n")))
	await(t, job, "from another\n")

	snapshot, err := box.Snapshot(ctx, "")
	if target.NoLayer {
		failsWith(t, err, errors.ErrUnsupported, "snapshot")
		must(t, hutch.Stop(ctx, cfg))
		testbox.Want(t, box, look, "/etc 1 hi home\nwork")
		return
	}
	must(t, err)
	copied := cfg
	copied.Name, copied.Snapshot = "copy", snapshot.ID
	fork := testbox.Open(t, copied)
	testbox.Want(t, fork, look, saved)
	testbox.Output(t, fork, "echo changed | tee /opt/layer /workspace/work; STATE=2")

	must(t, hutch.Stop(ctx, cfg))
	res, err := box.Run(ctx, look+"; rm /opt/layer ~/home; touch /workspace/later; STATE=3; sleep 4701 &")
	must(t, err)
	equal(t, "after a stop", res.Stdout, saved+"\n")
	contains(t, "the notice", strings.Join(res.Notices, "\n"), "started again")

	must(t, box.Restore(ctx, snapshot.ID))
	testbox.Want(t, box, look+"; (cd /workspace; echo *); pgrep sleep || true", saved+"\nwork")
}
