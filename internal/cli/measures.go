package cli

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// withMeasures returns d with the limits that the guest has found, and names those that
// the engine reports and does not enforce. The guest is not trusted, so it can only take
// a limit away or raise it.
func withMeasures(d hutch.Details, m *wire.Measures) (_ *hutch.Details, unenforced []string) {
	if l := m.Limits; l != nil {
		const page = 64 << 10 // a memory limit is rounded to one
		holds := func(key string, reported, measured, slack float64) bool {
			ok := reported == 0 || measured > 0 && measured <= reported+slack && !math.IsInf(measured, 0)
			if !ok {
				unenforced = append(unenforced, key)
			}
			return ok
		}
		if !holds("cpus", d.CPUs, l.CPUs, 0.001) {
			d.CPUs = l.CPUs
		}
		if !holds("memory", float64(d.Memory), float64(l.Memory), page) {
			d.Memory = l.Memory
		}
		if !holds("pids", float64(d.PIDs), float64(l.PIDs), 0) {
			d.PIDs = l.PIDs
		}
	}
	d.ShmSize = cmp.Or(m.ShmSize, d.ShmSize)
	return &d, unenforced
}

// limitsSource says how the limits of a running sandbox are known.
func limitsSource(m *wire.Measures) string {
	if m.Limits == nil {
		return "as the engine reports them; this runtime does not show them inside"
	}
	return "measured inside"
}

// describeAccess says what the sandbox's user can do in a mount.
func describeAccess(a wire.Access) string {
	switch {
	case a.CannotRead != "":
		return fmt.Sprintf("cannot be read (%s)", a.CannotRead)
	case a.CannotWrite != "":
		return fmt.Sprintf("cannot be written (%s)", a.CannotWrite)
	}
	return "writable, and new files are uid " + strconv.Itoa(a.Owner) + "'s"
}
