package envd

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"
	"testing"
)

func framed(flags byte, message string) string {
	return string(frame(append(make([]byte, headerSize), message...), flags))
}

func zipped(text string) string {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	io.WriteString(w, text)
	w.Close()
	return buf.String()
}

const frameLimit = 100

var frameCases = []struct{ name, stream, encoding, message, failure string }{
	{name: "plain", stream: framed(0, "{}") + "next", message: "{}"},
	{name: "empty", stream: framed(0, "")},
	{name: "at the limit", stream: framed(0, strings.Repeat("x", frameLimit)), message: strings.Repeat("x", frameLimit)},
	{name: "gzip", stream: framed(flagCompressed, zipped("{}")), encoding: "gzip", message: "{}"},
	{name: "plain in a gzip stream", stream: framed(0, "{}"), encoding: "gzip", message: "{}"},
	{name: "no message", failure: "EOF"},
	{name: "half a header", stream: "\x00\x00", failure: "cut short"},
	{name: "half a message", stream: framed(0, "{}")[:6], failure: "cut short"},
	{name: "a huge length", stream: "\x00\xff\xff\xff\xff", failure: "limit of 100 bytes"},
	{name: "huge once unzipped", stream: framed(flagCompressed, zipped(strings.Repeat("x", 10_000))), encoding: "gzip", failure: "limit of 100 bytes"},
	{name: "no header", stream: `{"process":{}}`, failure: "five-byte header"},
	{name: "no encoding", stream: framed(flagCompressed, "{}"), failure: "Connect-Content-Encoding"},
	{name: "not gzip", stream: framed(flagCompressed, "{}"), encoding: "gzip", failure: "says it is gzip"},
	{name: "brotli", stream: framed(flagCompressed, "{}"), encoding: "br", failure: "not supported"},
}

func TestReadFrame(t *testing.T) {
	for _, c := range frameCases {
		message, err := readFrame(strings.NewReader(c.stream), c.encoding, frameLimit)
		if string(message) != c.message || (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s: got %q, %v; want %q, %q", c.name, message, err, c.message, c.failure)
		}
	}
}

func FuzzReadFrame(f *testing.F) {
	for _, c := range frameCases {
		f.Add(c.stream, c.encoding)
	}
	f.Fuzz(func(t *testing.T, stream, encoding string) {
		for r := strings.NewReader(stream); ; {
			rest := stream[len(stream)-r.Len():]
			message, err := readFrame(r, encoding, frameLimit)
			if err != nil {
				if _, explained := errors.AsType[*failure](err); explained == (rest == "") {
					t.Fatalf("%q gave %#v", rest, err)
				}
				return
			}
			if read := rest[:len(rest)-r.Len()]; len(message) > frameLimit || read[0] == 0 && framed(0, string(message)) != read {
				t.Fatalf("%q gave %q", read, message)
			}
			for _, request := range []any{new(startRequest), new(inputRequest), new(signalRequest), new(pathRequest)} {
				decode(message, request)
			}
		}
	})
}
