package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/host/escape"
)

// FuzzShown checks that no name or notice from a sandbox can act on the terminal,
// or pass for a second message from hutch.
func FuzzShown(f *testing.F) {
	f.Add("a\x1b]0;title\a\u202e\n\x9b")
	f.Add("/tmp/a\nhutch: forged\r\nhutch: forged\u0085hutch: forged")
	f.Fuzz(func(t *testing.T, text string) {
		for _, shown := range []string{cell(text), strings.NewReplacer("\n", "", "\t", "").Replace(message(text))} {
			if strings.ContainsFunc(shown, escape.IsControl) {
				t.Errorf("%q is shown as %q", text, shown)
			}
		}
		if strings.Contains(message(text), "\nhutch:") {
			t.Errorf("%q is shown as %q", text, message(text))
		}
	})
}

func TestJSONAndLogsEscapeControls(t *testing.T) {
	const text = "\u009b2J\u202e\n"
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	stdout, stderr := os.Stdout, os.Stderr
	os.Stdout, os.Stderr = out, out
	printJSON(text)
	serveLog(false).Error("request", "error", text)
	os.Stdout, os.Stderr = stdout, stderr
	if got, _ := os.ReadFile(out.Name()); strings.Count(string(got), `"\u009b2J\u202e\n"`) != 2 {
		t.Errorf("got %q", got)
	}
}
