package escape

import (
	"bytes"
	"encoding/json"
	"testing"
)

func TestJSONEscapesOnlyControls(t *testing.T) {
	got := string(JSON([]byte("{\"\u009b2J\":\"é\u202e😀\u2066\x7f\"}\n")))
	if want := `{"\u009b2J":"é\u202e😀\u2066\u007f"}` + "\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzJSONKeepsTheValue(f *testing.F) {
	f.Add("\\\u0085\u061c\u2028\x9b\x1b\n")
	f.Fuzz(func(t *testing.T, text string) {
		plain, _ := json.Marshal(text)
		escaped := JSON(plain)
		var want, got string
		json.Unmarshal(plain, &want)
		if err := json.Unmarshal(escaped, &got); err != nil || got != want || bytes.ContainsFunc(escaped, IsControl) {
			t.Errorf("%q became %q: %v", plain, escaped, err)
		}
	})
}
