package scrub

import (
	"bytes"
	"strconv"
)

// A server may respell a secret in more ways than could be listed: JSON lets it
// escape any character, and base64 is broken into lines wherever the column falls.
// So the comparison itself allows for both.

const (
	// maxSpelling is the most bytes that one character takes: `\r\n` and `\u002B`.
	maxSpelling = 10
	// minWrap is the narrowest that base64 is commonly wrapped.
	minWrap = 60
)

// A fit is how a text begins with a secret.
type fit int

const (
	differs fit = iota
	partial     // the text ends first
	matches
)

// compare returns how b begins with secret, and if it matches, in how many bytes.
func compare(b []byte, secret string) (int, fit) {
	at := 0
	for i := range len(secret) {
		if at < len(b) && b[at] == secret[i] {
			at++
			continue
		}
		c, size := decodeChar(b[at:], i > 0)
		if size == 0 {
			return 0, partial
		} else if c != secret[i] {
			return 0, differs
		}
		at += size
	}
	return at, matches
}

// decodeChar returns the first character of b, which inside a secret may come after
// one line break. The size is 0 if b ends too soon to tell.
func decodeChar(b []byte, inside bool) (c byte, size int) {
	c, size = unescape(b)
	for _, end := range []byte("\r\n") {
		if inside && size > 0 && c == end {
			next, more := unescape(b[size:])
			if more == 0 {
				return 0, 0
			}
			c, size = next, size+more
		}
	}
	return c, size
}

// unescape reads one ASCII character as JSON may write it.
func unescape(b []byte) (c byte, size int) {
	const long = len(`\u002B`)
	switch {
	case len(b) == 0, b[0] == '\\' && len(b) == 1:
		return 0, 0
	case b[0] != '\\':
		return b[0], 1
	case b[1] == '/':
		return '/', 2
	case b[1] == 'n':
		return '\n', 2
	case b[1] == 'r':
		return '\r', 2
	case b[1] == 'u' && len(b) < long:
		return 0, 0
	case b[1] == 'u':
		if n, err := strconv.ParseUint(string(b[2:long]), 16, 7); err == nil {
			return byte(n), long
		}
	}
	return '\\', 1
}

// mayStart rules out, cheaply, most of the places where no secret starts.
func (s *Set) mayStart(b []byte) bool {
	if !s.first[b[0]] && b[0] != '\\' {
		return false
	} else if s.shortest < gram || len(b) >= gram && s.heads.has(b) {
		return true
	}
	var head [gram]byte
	for i := range head {
		c, size := decodeChar(b, i > 0)
		if size == 0 {
			return true
		}
		head[i], b = c, b[size:]
	}
	return s.heads.has(head[:])
}

// indexRespelled finds the first secret that starts before end and has an escape
// or a line break in it. Up to the first of those it is written plainly.
func (s *Set) indexRespelled(b []byte, end int) (first hit) {
	for _, mark := range []byte("\n\r\\") {
		scanned, limit := 0, min(len(b), end+s.longest)
		for at := 0; scanned < end; at++ {
			n := bytes.IndexByte(b[min(at, limit):limit], mark)
			if n < 0 {
				break
			}
			at += n
			from := at - gram + 1
			if at >= gram && s.anywhere.has(b[at-gram:]) {
				from = at - s.longest
			}
			if h := s.scan(b, max(from, scanned), min(at+1, end)); h.pair != nil {
				first, end = h, h.at
			}
			scanned = at + 1
		}
	}
	return first
}

// endsPlainLine reports whether b ends a line that is not one of wrapped base64. run
// is how many characters of base64 came just before b. Such a line is never held
// back, or a stream of lines would stall at each that ends as a secret begins.
func endsPlainLine(b []byte, run int) bool {
	line, ended := bytes.CutSuffix(b, []byte("\n"))
	return ended && base64Run(bytes.TrimSuffix(line, []byte("\r")), run) < minWrap
}

// base64Run counts the characters of base64 that end b, as far as minWrap. before is
// the count for what preceded b.
func base64Run(b []byte, before int) int {
	for n := range min(len(b), minWrap) {
		switch c := b[len(b)-1-n]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '+', c == '/', c == '-', c == '_':
		default:
			return n
		}
	}
	return min(len(b)+before, minWrap)
}
