package scrub

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func inPieces(set *Set, text string, piece int) string {
	var out bytes.Buffer
	w := set.Writer(&out)
	for p := range slices.Chunk([]byte(text), piece) {
		w.Write(p)
	}
	w.Close()
	return out.String()
}

func TestWrappedBase64IsScrubbedWhereverItBreaks(t *testing.T) {
	set := keySet()
	for _, lineBreak := range []string{"\n", "\r\n", `\n`, `\r\n`} {
		for _, width := range []int{64, 76} {
			for before := range 60 {
				encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("x", before) + key + strings.Repeat("y", 40)))
				var wrapped string
				for line := range slices.Chunk([]byte(encoded), width) {
					wrapped += string(line) + lineBreak
				}
				for _, piece := range []int{1, width + len(lineBreak), 1000} {
					if got := strings.ReplaceAll(inPieces(set, wrapped, piece), lineBreak, ""); got != set.String(encoded) || got == encoded {
						t.Fatalf("%q in pieces of %d: got %q", wrapped, piece, got)
					}
				}
			}
		}
	}
}

func checkRespelled(t *testing.T, set *Set, around string, seed uint64) {
	r := rand.New(rand.NewPCG(seed, 0))
	var spelled string
	odds := 1 + r.IntN(len(key))
	for _, c := range key {
		if r.IntN(odds) == 0 {
			spelled += fmt.Sprintf([]string{`\u%04x`, `\u%04X`}[r.IntN(2)], c)
		} else {
			spelled += string(c)
		}
	}
	rest, piece := set.String(around), 1+r.IntN(100)
	if got := inPieces(set, around+`"`+spelled+`"`+around, piece); rest == around && got != rest+`"stand-in-for-the-key"`+rest {
		t.Fatalf("%s amid %q in pieces of %d: got %q", spelled, around, piece, got)
	}
}

func TestAnyCharacterMayBeEscapedInJSON(t *testing.T) {
	set := keySet()
	for seed := range uint64(500) {
		checkRespelled(t, set, "a\\n\\u00 sk-\n\\", seed)
	}
}

func FuzzRespelled(f *testing.F) {
	set := keySet()
	f.Add("sk-01\r\n\\u002", uint64(1))
	f.Fuzz(func(t *testing.T, around string, seed uint64) { checkRespelled(t, set, around, seed) })
}

func TestLinesAreNotHeldBack(t *testing.T) {
	for _, line := range []string{"data: yes\n", "data: yes\n\n", "a task-\r\n", `{"text":"yes\n"}`} {
		var out bytes.Buffer
		if keySet().Writer(&out).Write([]byte(line)); out.String() != line {
			t.Errorf("of %q, only %q was passed on", line, &out)
		}
	}
}
