package guest

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheSourceHasEveryGoFileButTheTests(t *testing.T) {
	names, _ := filepath.Glob("*/*.go")
	if len(names) == 0 {
		t.Fatal("there are no Go files")
	}
	for _, name := range names {
		_, err := fs.Stat(Source, filepath.ToSlash(name))
		if embedded := err == nil; embedded == strings.HasSuffix(name, "_test.go") {
			t.Errorf("%s is embedded: %t", name, embedded)
		}
	}
}
