//go:build linux

package daemon

import (
	"strings"
	"testing"
)

func FuzzMountsUnder(f *testing.F) {
	f.Add("a b\\040\n\tc")
	escape := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`)
	f.Fuzz(func(t *testing.T, name string) {
		table := "x /run tmpfs rw 0 0\nx /runner/a tmpfs rw 0 0\nx /run/" + escape.Replace(name) + " tmpfs rw 0 0\n"
		if got := mountsUnder("/run", table); len(got) != 1 || string(got[0]) != name {
			t.Errorf("got %q, want %q", got, name)
		}
	})
}
