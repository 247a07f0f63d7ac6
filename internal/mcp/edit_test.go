package mcp

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestEdit(t *testing.T) {
	for _, c := range []struct {
		name, content, old, new string
		all                     bool
		want, failure           string
	}{
		{name: "plain", content: "a\nb\n", old: "b", new: "$1\nc", want: "a\n$1\nc\n"},
		{name: "CRLF", content: "a\r\nb\r\nc", old: "a\nb", new: "x\ny\nz", want: "x\r\ny\r\nz\r\nc"},
		{name: "CRLF, last line", content: "a\r\nb", old: "b", new: "b\nc", want: "a\r\nb\r\nc"},
		{name: "CRLF, match starts at the ending", content: "a\r\nb\r\n", old: "\nb", new: "", want: "a\r\n"},
		{name: "mixed endings", content: "x\r\nx\nx\r\n", old: "x", new: "1\n2", all: true, want: "1\r\n2\r\n1\n2\n1\r\n2\r\n"},
		{name: "endings on purpose", content: "a\r\nb\r\n", old: "\r\n", new: "\n", all: true, want: "a\nb\n"},
		{name: "BOM and Latin-1", content: "\uFEFFa\xe9", old: "a", new: "b", want: "\uFEFFb\xe9"},
		{name: "UTF-16", content: "\xff\xfea\x00\r\x00\n\x00", old: "a", new: "é\n", want: "\xff\xfe\xe9\x00\r\x00\n\x00\r\x00\n\x00"},
		{name: "UTF-16, big-endian", content: "\xfe\xff\x00a", old: "a", new: "b", want: "\xfe\xff\x00b"},
		{name: "all of it", content: "a", old: "a", new: "", want: ""},
		{name: "broken UTF-16", content: "\xff\xfea\x00b", old: "a", new: "b", failure: "not valid UTF-16"},
		{name: "accent into Latin-1", content: "caf\xe9 the", old: "the", new: "thé", failure: "not UTF-8, so writing 'é'"},
		{name: "accent into UTF-8", content: "café the", old: "the", new: "thé", want: "café thé"},
		{name: "UTF-16 with no BOM", content: "a\x00b\x00", old: "a", new: "xy", failure: "zero bytes"},
		{name: "UTF-32", content: "\xff\xfe\x00\x00a\x00\x00\x00", old: "a", new: "xy", failure: "zero bytes"},
		{name: "absent", content: "a", old: "b", new: "c", failure: "not found"},
		{name: "indentation", content: "\tif a {", old: "    if a {", new: "c", failure: "other spaces"},
		{name: "not UTF-8", content: "caf\xe9", old: "caf\uFFFD", new: "c", failure: "not UTF-8"},
		{name: "twice", content: "a\nb\r\na\r\nb", old: "a\nb", new: "c", failure: "2 times, at lines 1, 3"},
		{name: "overlapping", content: "}\n}\n}\n", old: "}\n}\n", new: "c", failure: "overlapping"},
		{name: "empty", content: "a", new: "c", failure: "empty"},
		{name: "same", content: "a", old: "a", new: "a", failure: "the same"},
		{name: "too large", content: strings.Repeat("a", maxEdit+1), old: "a", new: "b", failure: "over 16.0 MiB"},
		{name: "too many", content: strings.Repeat("a", maxMatches+1), old: "a", new: "b", all: true, failure: "matches over"},
		{name: "grows", content: strings.Repeat("a", 9999), old: "a", new: strings.Repeat("b", 1<<20), all: true, failure: "grow past"},
	} {
		got, _, err := edit([]byte(c.content), editArgs{OldString: c.old, NewString: c.new, ReplaceAll: c.all})
		if string(got) != c.want || (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s: got %.100q, %v", c.name, got, err)
		}
	}
}

// FuzzEdit checks that a file has the same edit whatever its line endings.
func FuzzEdit(f *testing.F) {
	f.Add("a\nb\na\n", "a\n", "\nc")
	f.Add("\xff\xfea\x00", "a", "b")
	f.Add("a\r\r\nb", "\r", "\n")
	f.Fuzz(func(t *testing.T, content, old, new string) {
		a := editArgs{OldString: old, NewString: new, ReplaceAll: true}
		got, _, err := edit([]byte(content), a)
		if err != nil || utf16([]byte(content)) != nil || strings.Contains(content+old+new, "\r") {
			return
		}
		want := strings.ReplaceAll(content, old, new)
		if string(got) != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		dos := strings.NewReplacer("\n", "\r\n").Replace
		if got, _, err = edit([]byte(dos(content)), a); strings.Contains(content, "\n") && string(got) != dos(want) {
			t.Fatalf("with CRLF: got %q, %v; want %q", got, err, dos(want))
		}
	})
}

func FuzzPage(f *testing.F) {
	f.Add("a\r\nb\n\nc", uint8(1), uint8(2), uint16(1))
	f.Add("é", uint8(0), uint8(0), uint16(60000))
	f.Fuzz(func(t *testing.T, piece string, skip, limit uint8, times uint16) {
		content := strings.Repeat(piece, min(int(times), 200_000/(len(piece)+1)))
		p := page{first: int(skip) + 1, limit: int(limit)}
		if err := p.read(strings.NewReader(content)); err != nil {
			t.Fatal(err)
		}
		total := 0
		for range strings.Lines(strings.TrimPrefix(content, "\uFEFF")) {
			total++
		}
		text := p.text.String()
		shown := strings.Count(text, "\n")
		if p.total != total || len(text) > maxText || limit > 0 && shown > p.limit || (shown > 0) != (p.first <= total) ||
			shown > 0 && p.last != p.first+shown-1 || utf8.ValidString(content) && !utf8.ValidString(text) {
			t.Fatalf("%d lines up to %d of %d (want %d), in %d bytes", shown, p.last, p.total, total, len(text))
		}
	})
}
