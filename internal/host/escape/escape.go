// Package escape keeps text from a sandbox from acting on the terminal of
// whoever reads hutch's output and logs.
package escape

import (
	"fmt"
	"io"
	"unicode"
	"unicode/utf8"
)

// IsControl reports whether a terminal or an editor would act on r, and not
// just show it.
func IsControl(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// JSON returns encoded JSON with the same value, in which each control character
// is written as \uXXXX. Encoders do that only for those below the space.
func JSON(encoded []byte) []byte {
	const del = 0x7f
	var escaped []byte
	copied := 0
	for i := 0; i < len(encoded); {
		if encoded[i] < del {
			i++
			continue
		}
		r, size := utf8.DecodeRune(encoded[i:])
		if IsControl(r) {
			escaped = fmt.Appendf(append(escaped, encoded[copied:i]...), `\u%04x`, r)
			copied = i + size
		}
		i += size
	}
	if escaped == nil {
		return encoded
	}
	return append(escaped, encoded[copied:]...)
}

// JSONWriter returns a writer that applies [JSON] to each write, which must hold
// whole values, as those of json.Encoder and slog.JSONHandler do.
func JSONWriter(w io.Writer) io.Writer { return jsonWriter{w} }

type jsonWriter struct{ w io.Writer }

func (j jsonWriter) Write(p []byte) (int, error) {
	if _, err := j.w.Write(JSON(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}
