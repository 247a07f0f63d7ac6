package cli

import (
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func TestALimitThatIsNotInForceIsNotShown(t *testing.T) {
	reported := hutch.Details{CPUs: 0.5, Memory: 64 << 20, PIDs: 100}
	got, unenforced := withMeasures(reported, &wire.Measures{Limits: &wire.Limits{CPUs: 0.5, PIDs: 10000}})
	if got.CPUs != 0.5 || got.Memory != 0 || got.PIDs != 10000 || !slices.Equal(unenforced, []string{"memory", "pids"}) {
		t.Errorf("got %+v, and %q not in force", got, unenforced)
	}
	if got, unenforced = withMeasures(reported, &wire.Measures{}); got.Memory != reported.Memory || unenforced != nil {
		t.Errorf("with nothing measured: got %+v, and %q not in force", got, unenforced)
	}
}
