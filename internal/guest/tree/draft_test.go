//go:build unix

package tree

import (
	"os"
	"testing"
)

func TestSweepTakesOnlyAbandonedDrafts(t *testing.T) {
	top := tempDir(t)
	d, err := openPath(top)
	must(t, err)
	defer d.close()
	live, err := newNamedDraft(d)
	must(t, err)
	defer live.discard()
	_, err = live.WriteString("half")
	must(t, err)
	write(t, top, draftName(), ".hutch-draft-mine")
	sweep(d)
	must(t, os.Remove(top+"/"+live.name))
	wantNames(t, top, ". .hutch-draft-mine")
}
