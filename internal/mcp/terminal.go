package mcp

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	escape = 0x1b
	// maxSequence is the longest escape sequence that is taken for one.
	maxSequence = 4096
	// liveRows is how far up the cursor can go.
	liveRows = 50
)

// clean turns what a program wrote for a terminal into the text that it left
// there: valid UTF-8, with no control character but tab and newline, and only
// the last state of a progress bar. It has no more characters than raw has bytes.
func clean(raw string) string {
	raw = strings.ToValidUTF8(raw, "\uFFFD")
	s := screen{rows: make([][]rune, 1)}
	for len(raw) > 0 {
		r, size := utf8.DecodeRuneInString(raw)
		switch {
		case r == escape:
			size, _ = sequence(raw)
			if size > 2 && raw[1] == '[' {
				s.control(raw[2:size-1], raw[size-1])
			}
		case r == '\n':
			s.lineFeed()
		case r == '\r':
			s.col, s.returned = 0, true
		case r == '\b':
			s.col = max(0, s.col-1)
		case r == '\t' || !unicode.IsControl(r):
			s.put(r)
		}
		raw = raw[size:]
	}
	return s.String()
}

// sequence measures the escape sequence that starts s. It is not complete if
// more bytes could still belong to it. No sequence takes in a newline, so a
// stray escape costs at most the rest of its line.
func sequence(s string) (size int, complete bool) {
	if len(s) < 2 {
		return len(s), false
	}
	inner := func(b byte) bool { return b >= 0x20 && b < 0x30 }
	last := func(b byte) bool { return b >= 0x30 && b < 0x7f }
	size = 1
	switch s[1] {
	case '[':
		size, inner = 2, func(b byte) bool { return b >= 0x20 && b < 0x40 }
	case ']', 'P', 'X', '^', '_':
		// A string ends with BEL, or with ESC \, which is a sequence of its own.
		size, inner, last = 2, func(b byte) bool { return b >= 0x20 }, func(b byte) bool { return b == '\a' }
	}
	for ; size < len(s) && inner(s[size]); size++ {
		if size >= maxSequence && utf8.RuneStart(s[size]) {
			return size, true
		}
	}
	if size < len(s) && last(s[size]) {
		return size + 1, true
	}
	return size, size < len(s)
}

// unfinished counts the bytes at the end of raw that begin a character or an
// escape sequence, and mean nothing until the rest has come.
func unfinished(raw string) int {
	tail := raw[max(0, len(raw)-maxSequence):]
	if i := strings.LastIndexByte(tail, escape); i >= 0 {
		if _, complete := sequence(tail[i:]); !complete {
			return len(tail) - i
		}
	}
	for n := 1; n < utf8.UTFMax && n <= len(raw); n++ {
		if end := raw[len(raw)-n:]; !utf8.FullRuneInString(end) {
			return n
		}
	}
	return 0
}

// A screen is as much of a terminal as progress bars and line editors need.
type screen struct {
	done     strings.Builder // the rows that have scrolled out of reach
	rows     [][]rune
	row, col int
	returned bool // the cursor's last move was a carriage return
}

func (s *screen) put(r rune) {
	line := s.rows[s.row]
	if s.returned {
		line = line[:0] // what a shorter line leaves of a longer one is noise
	}
	if s.col > len(line) {
		line = append(line, ' ') // a gap of any width
		s.col = len(line)
	}
	if s.col == len(line) {
		line = append(line, r)
	} else {
		line[s.col] = r
	}
	s.rows[s.row], s.col, s.returned = line, s.col+1, false
}

func (s *screen) lineFeed() {
	s.row, s.col, s.returned = s.row+1, 0, false
	if s.row == len(s.rows) {
		s.rows = append(s.rows, nil)
	}
	if len(s.rows) > liveRows {
		s.done.WriteString(string(s.rows[0]))
		s.done.WriteByte('\n')
		s.rows, s.row = s.rows[1:], s.row-1
	}
}

// control obeys ESC [ params action.
func (s *screen) control(params string, action byte) {
	given, _ := strconv.ParseUint(params, 10, 16)
	n, line := max(1, int(given)), s.rows[s.row]
	switch action {
	case 'A':
		s.row = max(0, s.row-n)
	case 'B':
		s.row = min(len(s.rows)-1, s.row+n)
	case 'C':
		s.col, s.returned = s.col+n, false
	case 'D':
		s.col = max(0, s.col-n)
	case 'E':
		s.row, s.col = min(len(s.rows)-1, s.row+n), 0
	case 'F':
		s.row, s.col = max(0, s.row-n), 0
	case 'G':
		s.col, s.returned = n-1, n == 1
	case 'H', 'f':
		// Where the top of the screen is cannot be known, so nothing is written over.
		s.row, s.col = len(s.rows)-1, 0
		if len(s.rows[s.row]) > 0 {
			s.lineFeed()
		}
	case 'J':
		if given == 0 {
			s.rows = append(s.rows[:s.row], line[:min(s.col, len(line))])
		}
	case 'K':
		if given == 0 {
			s.rows[s.row] = line[:min(s.col, len(line))]
		} else {
			s.rows[s.row] = line[:0]
		}
	}
}

func (s *screen) String() string {
	for i, row := range s.rows {
		if i > 0 {
			s.done.WriteByte('\n')
		}
		s.done.WriteString(string(row))
	}
	return s.done.String()
}

// clip keeps limit bytes from the start and the end of text, cut between
// characters, around a line that gives the size of the gap.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head, tail := limit*2/5, len(text)-limit*3/5
	for head > 0 && !utf8.RuneStart(text[head]) {
		head--
	}
	for tail < len(text) && !utf8.RuneStart(text[tail]) {
		tail++
	}
	return fmt.Sprintf("%s\n[... %d bytes omitted ...]\n%s", text[:head], tail-head, text[tail:])
}
