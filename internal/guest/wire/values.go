package wire

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode"
)

// Text is a string that keeps every byte through JSON, which would replace
// those that are not UTF-8.
type Text string

// MarshalText encodes t as base64.
func (t Text) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(t)), nil
}

// UnmarshalText is the inverse of MarshalText.
func (t *Text) UnmarshalText(b []byte) error {
	b, err := base64.StdEncoding.AppendDecode(nil, b)
	*t = Text(b)
	return err
}

// Texts converts a list of strings.
func Texts(list []string) (texts []Text) {
	for _, s := range list {
		texts = append(texts, Text(s))
	}
	return texts
}

// Strings is the inverse of Texts.
func Strings(texts []Text) (list []string) {
	for _, t := range texts {
		list = append(list, string(t))
	}
	return list
}

// SignalNumber returns the number in Linux of one of this system's signals. It reports
// false for a signal that not every Unix has.
func SignalNumber(sig os.Signal) (int, bool) {
	number := slices.Index(linuxSignals[:], sig)
	return number, number > 0
}

// Error is a failure that keeps its category across the wire.
type Error struct {
	Code    string `json:"code,omitzero"`
	Message string `json:"message"`
}

// Unsupported is the code for a request that the guest is too old to know.
const Unsupported = "unsupported"

// categories names errors, because their numbers differ between systems. The
// first match wins, so the narrower come first.
var categories = [...]struct {
	code string
	err  error
}{
	{"is_dir", syscall.EISDIR},
	{"not_dir", syscall.ENOTDIR},
	{"not_empty", syscall.ENOTEMPTY},
	{"read_only", syscall.EROFS},
	{"no_space", syscall.ENOSPC},
	{"refused", syscall.ECONNREFUSED},
	{"not_exist", fs.ErrNotExist},
	{"exist", fs.ErrExist},
	{"permission", fs.ErrPermission},
	{"invalid", fs.ErrInvalid},
	{"closed", fs.ErrClosed},
	{Unsupported, errors.ErrUnsupported},
}

// NewError prepares err for the wire.
func NewError(err error) *Error {
	e := &Error{Message: err.Error()}
	for _, c := range categories {
		if errors.Is(err, c.err) {
			e.Code = c.code
			break
		}
	}
	return e
}

// Failure is an error of the given category that says only message.
func Failure(category error, message string) *Error {
	return &Error{Code: NewError(category).Code, Message: message}
}

func (e *Error) Error() string { return Printable(e.Message) }

// Printable replaces the control characters in text from the guest, which is
// not to steer the terminal that shows it.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Unwrap returns the category, if there is one.
func (e *Error) Unwrap() error {
	for _, c := range categories {
		if c.code == e.Code {
			return c.err
		}
	}
	return nil
}
