package testenv

import (
	"testing"
	"time"
)

// Patience is how long a test waits for something that must happen. It is long
// enough to tell a hang from a loaded machine.
const Patience = 3 * time.Minute

// Eventually waits until holds returns true, and ends the test if that takes
// longer than Patience. The failure names what.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	start := time.Now()
	for !holds() {
		waited := time.Since(start)
		if waited > Patience {
			t.Fatalf("gave up waiting for: %s", what)
		}
		// The pause grows with the wait, so that a slow condition is not polled hard.
		time.Sleep(min(10*time.Millisecond+waited/10, 500*time.Millisecond))
	}
}
