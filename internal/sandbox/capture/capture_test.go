package capture

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func capture(text string, limit, piece int) *Output {
	o := New(nil, limit)
	for p := range slices.Chunk([]byte(text), piece) {
		o.Write(p)
	}
	return o
}

func TestString(t *testing.T) {
	long := strings.Repeat("a", 100) + strings.Repeat("z", 100)
	for _, c := range []struct {
		text  string
		limit int
		want  string
	}{
		{"", 0, ""},
		{"a", 0, ""},
		{long, -1, long},
		{long, 200, long},
		{long, 59, strings.Repeat("a", 12) + "\n[... 170 bytes omitted ...]\n" + strings.Repeat("z", 18)},
		{long, 5, "aazzz"},
		{"é😀😀😀é", 10, "é😀é"},
		{"😀😀😀", 3, ""},
	} {
		if got := capture(c.text, c.limit, 7).String(); got != c.want {
			t.Errorf("%q in %d bytes is %q, want %q", c.text, c.limit, got, c.want)
		}
	}
}

var gapLine = regexp.MustCompile(`(?s)^(.*)\n\[\.\.\. (\d+) bytes omitted \.\.\.\]\n(.*)$`)

// check holds a capture to all that String promises.
func check(t *testing.T, text string, limit, piece int) {
	o := capture(text, limit, piece)
	got := o.String()
	switch {
	case o.Size() != int64(len(text)) || o.Truncated() != (len(text) > limit):
		t.Fatalf("%d bytes in %d: Size is %d and Truncated is %v", len(text), limit, o.Size(), o.Truncated())
	case len(got) > limit || !o.Truncated() && got != text || utf8.ValidString(text) && !utf8.ValidString(got):
		t.Fatalf("%q in %d bytes is %q", text, limit, got)
	case got != capture(text, limit, len(text)+1).String():
		t.Fatalf("%q in %d bytes depends on the size of the writes", text, limit)
	case !o.Truncated() || limit < 100 || strings.Contains(text, "omitted"):
		return
	}
	parts := gapLine.FindStringSubmatch(got)
	if parts == nil || !strings.HasPrefix(text, parts[1]) || !strings.HasSuffix(text, parts[3]) ||
		parts[2] != strconv.Itoa(len(text)-len(parts[1])-len(parts[3])) || len(got) < limit-4*utf8.UTFMax {
		t.Fatalf("%q in %d bytes is %q", text, limit, got)
	}
}

func TestRandomStreams(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"a", "\n", "é", "€", "😀", "\xff", "\x80", "\xf0\x9f"}
	for range 2000 {
		var text strings.Builder
		kinds := 5 + r.IntN(2)*3 // half of the texts are UTF-8
		for range r.IntN(500) {
			text.WriteString(pieces[r.IntN(kinds)])
		}
		check(t, text.String(), r.IntN(300), 1+r.IntN(100))
	}
}

func FuzzOutput(f *testing.F) {
	f.Add("é😀\xff\n", uint8(100), uint16(120), uint8(3))
	f.Fuzz(func(t *testing.T, text string, times uint8, limit uint16, piece uint8) {
		check(t, strings.Repeat(text, int(times)), int(limit), int(piece)+1)
	})
}

func TestFlatMemory(t *testing.T) {
	const limit = 100_000
	o, p := New(nil, limit), make([]byte, 64<<10)
	for range 4096 {
		if o.Write(p); cap(o.kept) > 4*(limit+len(p)) {
			t.Fatalf("%d bytes are held after %d", cap(o.kept), o.Size())
		}
	}
	if n := testing.AllocsPerRun(100, func() { o.Write(p) }); n > 0 {
		t.Errorf("a write allocates %v times", n)
	}
}

type failing struct{ bytes.Buffer }

var errFull = errors.New("full")

func (w *failing) Write(p []byte) (int, error) {
	if w.Buffer.Write(p); w.Len() > 3 {
		return len(p), errFull
	}
	return len(p), nil
}

func TestWriter(t *testing.T) {
	var w failing
	o := New(&w, 1)
	for i, want := range []error{nil, errFull, nil} {
		if err := o.Write([]byte("abc")); err != want {
			t.Errorf("write %d: %v", i, err)
		}
	}
	if w.String() != "abcabc" || o.Size() != 9 || o.String() != "" || o.Truncated() {
		t.Errorf("the writer got %q of %d bytes, and %q was kept", &w, o.Size(), o)
	}
}
