package cli

import (
	"bufio"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/host/escape"
)

func shownDiff(color bool, pieces ...string) string {
	var out strings.Builder
	d := &diffWriter{w: bufio.NewWriter(&out), color: color}
	for _, piece := range pieces {
		d.Write([]byte(piece))
	}
	d.flush()
	return out.String()
}

func TestADiffIsColouredAsGitsIs(t *testing.T) {
	got := shownDiff(true, "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n same\n--- ", "a/old\n+new\r\n")
	want := bold + "diff --git a/f b/f" + plain + "\n" + bold + "--- a/f" + plain + "\n" + bold + "+++ b/f" + plain + "\n" +
		cyan + "@@ -1 +1 @@" + plain + "\n same\n" + red + "--- a/old" + plain + "\n" + green + "+new" + reverse + "^M" + plain + green + plain + "\n"
	if got != want {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func FuzzNoControlCharacterHidesALineOfADiff(f *testing.F) {
	f.Add("@@\n+a\x1b[1A\x00\r\x9b\u009b\u202e\u200b\x7f\n", "+é")
	f.Fuzz(func(t *testing.T, first, second string) {
		shown := shownDiff(false, first, second)
		steers := func(r rune) bool { return escape.IsControl(r) && r != '\n' && r != '\t' }
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, steers) || strings.Count(shown, "\n") != strings.Count(first+second, "\n") {
			t.Errorf("it is shown as %q", shown)
		}
	})
}
