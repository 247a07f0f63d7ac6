//go:build linux

package daemon

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// seededFile names the last container that has had its persistent seeds. It is in the
// layer, so a file that the user then deletes does not come back at the next start.
const seededFile = wire.VarDir + "/seeded"

// unpackSeeds puts the image's files into the mounts that cover them.
func unpackSeeds(boot wire.Boot) (notices []string) {
	last, _ := os.ReadFile(seededFile)
	for _, seed := range boot.Seeds {
		if seed.Persistent && string(last) == boot.Instance {
			continue
		}
		// A guest that is not root keeps the files for itself, and may come after the image's own init.
		root := os.Geteuid() == 0
		o := tree.Options{Exact: root, Keep: seed.Persistent || !root, Skip: wire.Strings(seed.Skip)}
		if err := tree.Unpack(bytes.NewReader(seed.Archive), seed.Target+"/", ".", o); err != nil {
			notices = append(notices, fmt.Sprintf("some of the image's files in %s are missing: %v", seed.Target, err))
		} else if seed.Persistent {
			defer os.WriteFile(seededFile, []byte(boot.Instance), 0o644)
		}
	}
	return notices
}

// makeStartable lets the image's programs start although the container lacks their file capabilities.
func makeStartable(programs []wire.Text) (notices []string) {
	var changed []string
	for _, program := range wire.Strings(programs) {
		if proc.MakeStartable(program) {
			changed = append(changed, program)
		}
	}
	if changed == nil {
		return nil
	}
	return []string{fmt.Sprintf("these programs run without their file capabilities, which the sandbox does not have: %s; "+
		"a sandbox made with privileges: docker has the usual ones", strings.Join(changed, ", "))}
}
