// Package guest holds the program that runs in the container, as source. The
// program uses the standard library only, so any Go toolchain can build it
// with no network.
package guest

import "embed"

// Source is the guest's packages. Its main package is "cmd".
//
// A pattern cannot exclude a file, so the four for Go files spell out the names that
// do not end in "test.go".
//
//go:embed */*[^t].go */*[^s]t.go */*[^e]st.go */*[^t]est.go shell/prelude.*
var Source embed.FS
