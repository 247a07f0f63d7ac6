package mcp

import (
	"bufio"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxCounted is how far past a page a file is read, only to count its lines.
const maxCounted = 4 << 20

// A page is a run of numbered lines that fits in a result.
type page struct {
	first int // counting from 1
	limit int // 0 is as many as fit

	text      strings.Builder
	last      int  // the last line in text
	total     int  // the lines seen
	full      bool // no later line is wanted
	uncounted bool // there may be more than total
	cutAt     int  // if not 0, the last line stops after this many bytes
}

// add takes the next line. Only one that cannot fit in any page is cut.
func (p *page) add(line []byte) {
	p.total++
	if p.full || p.total < p.first {
		return
	}
	number := strconv.Itoa(p.total) + "\t"
	if room := maxText - p.text.Len() - len(number) - 1; len(line) > room {
		p.full = true
		if p.last > 0 {
			return
		}
		for back := 1; back < utf8.UTFMax && !utf8.RuneStart(line[room]); back++ {
			room--
		}
		line, p.cutAt = line[:room], room
	}
	p.text.WriteString(number + string(line) + "\n")
	p.last = p.total
	p.full = p.full || p.last-p.first+1 == p.limit
}

// read adds a file's lines, decoded by its byte order mark and without their
// endings. Its memory does not depend on how long they are.
func (p *page) read(from io.Reader) error {
	r := bufio.NewReaderSize(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), 2*maxText)
	for counted, continued := 0, false; ; {
		line, more, err := r.ReadLine()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if p.full {
			counted += len(line) + 1
		}
		if !continued {
			p.add(line)
		}
		continued = more
		if counted > maxCounted {
			p.uncounted = true
			return nil
		}
	}
}
