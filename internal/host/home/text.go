package home

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxText is the most bytes that ReadText accepts.
const maxText = 1 << 20

// ReadText reads a small file that a person saved, and returns its text as
// [DecodeText] does. Its errors name the file.
func ReadText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxText+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxText {
		return "", fmt.Errorf("%s is larger than the limit of 1 MiB; check that it is the right file", path)
	}
	text, err := DecodeText(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// DecodeText decodes data by its byte order mark, and turns every line ending
// into "\n". Data with no mark keeps its other bytes, valid UTF-8 or not.
func DecodeText(data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.Contains(text, []byte{0}) {
		return "", errors.New("not a text file; save it as UTF-8")
	}
	return strings.ReplaceAll(strings.ReplaceAll(string(text), "\r\n", "\n"), "\r", "\n"), nil
}
