package home

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

func encode(text string, order binary.AppendByteOrder) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

func TestSavedTextReadsLikeCleanText(t *testing.T) {
	const want = "a: é😀\nb: 2\n"
	crlf := strings.ReplaceAll(want, "\n", "\r\n")
	for name, data := range map[string][]byte{
		"clean":        []byte(want),
		"BOM and CRLF": []byte("\uFEFF" + crlf),
		"CR":           []byte(strings.ReplaceAll(want, "\n", "\r")),
		"UTF-16LE":     encode("\uFEFF"+crlf, binary.LittleEndian),
		"UTF-16BE":     encode("\uFEFF"+want, binary.BigEndian),
	} {
		if got, err := DecodeText(data); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for _, data := range []string{"\x7fELF\x02\x01\x00\x00", string(encode(want, binary.LittleEndian)), "\xff\xfe\x00\x00a\x00\x00\x00"} {
		if got, err := DecodeText([]byte(data)); err == nil {
			t.Errorf("%q was read as %q", data, got)
		}
	}
}

func TestLargeTextIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	for size, ok := range map[int]bool{maxText: true, maxText + 1: false} {
		if err := os.WriteFile(path, []byte(strings.Repeat("#", size)), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadText(path); (err == nil) != ok {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

func FuzzDecodeText(f *testing.F) {
	f.Add([]byte("\xff\xfea\x00\r\x00\n\x00"))
	f.Add([]byte("\xef\xbb\xbfa\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if text, _ := DecodeText(data); strings.ContainsAny(text, "\x00\r") {
			t.Errorf("got %q", text)
		}
	})
}
