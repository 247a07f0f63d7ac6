package conformance_test

import (
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/conformance"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestEngines(t *testing.T) {
	for _, e := range testenv.Engines(t) {
		t.Run(e.Name, func(t *testing.T) {
			t.Parallel()
			conformance.Run(t, conformance.Target{
				Config: func(t *testing.T) hutch.Config { return testbox.Config(t, e) },
				// gVisor's limits apply to its own kernel, which they end as a whole.
				Limits: !e.Rootless && e.Runtime == "",
				// Debian 12's gVisor.
				NoTerminalSignals: e.Runtime != "", NoTurns: e.Runtime != "",
			})
		})
	}
}
