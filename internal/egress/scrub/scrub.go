// Package scrub replaces secrets in text, in streams and in WebSocket frames.
package scrub

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
)

// A Pair is a secret and what takes its place.
type Pair struct{ Old, New string }

// A Set replaces the leftmost, and then the longest, of its secrets, also where JSON
// escapes or line breaks have respelled one. It is safe for concurrent use.
//
// The search looks at one 4-byte gram in each stretch as long as the shortest
// secret, so its speed hardly depends on how many secrets there are.
type Set struct {
	pairs             []Pair // longest first
	shortest, longest int
	first             [256]bool
	grams             gramSet // the grams in each secret's first shortest bytes
	heads, anywhere   gramSet // those that begin a secret, and all that are in one
}

const gram = 4

// A gramSet may claim a gram that it was not given, but never misses one that it was.
type gramSet [1 << 10]uint64

func hash(b []byte) uint32 { return binary.LittleEndian.Uint32(b) * 2654435761 >> 16 }

func (g *gramSet) has(b []byte) bool {
	h := hash(b)
	return g[h/64]&(1<<(h%64)) != 0
}

func (g *gramSet) addAll(text string) {
	for b := []byte(text); len(b) >= gram; b = b[1:] {
		h := hash(b)
		g[h/64] |= 1 << (h % 64)
	}
}

// New returns a Set of the pairs. Of two with the same Old, the first counts.
func New(pairs ...Pair) *Set {
	s := &Set{}
	for _, p := range pairs {
		if p.Old != "" && !slices.ContainsFunc(s.pairs, func(q Pair) bool { return q.Old == p.Old }) {
			s.pairs = append(s.pairs, p)
		}
	}
	if len(s.pairs) == 0 {
		return s
	}
	slices.SortStableFunc(s.pairs, func(a, b Pair) int { return len(b.Old) - len(a.Old) })
	s.longest, s.shortest = len(s.pairs[0].Old), min(len(s.pairs[len(s.pairs)-1].Old), 64)
	for _, p := range s.pairs {
		s.first[p.Old[0]] = true
		s.grams.addAll(p.Old[:s.shortest])
		s.heads.addAll(p.Old[:min(gram, len(p.Old))])
		s.anywhere.addAll(p.Old)
	}
	return s
}

// With returns a Set that has more pairs, which take precedence.
func (s *Set) With(pairs ...Pair) *Set {
	if len(pairs) == 0 {
		return s
	}
	return New(slices.Concat(pairs, s.pairs)...)
}

// A hit is a secret in a text. Its pair is nil if there is none.
type hit struct {
	at, size int
	pair     *Pair
}

// index returns the first secret in b.
func (s *Set) index(b []byte) hit {
	if s.shortest < gram {
		return s.scan(b, 0, len(b))
	}
	plain := hit{at: len(b)}
	reach := s.shortest - gram
	for i := reach; i+gram <= len(b) && plain.pair == nil; i += reach + 1 {
		if s.grams.has(b[i:]) {
			if h := s.scan(b, i-reach, i+1); h.pair != nil {
				plain = h
			}
		}
	}
	if respelled := s.indexRespelled(b, plain.at); respelled.pair != nil {
		return respelled
	}
	return plain
}

// scan returns the first secret that starts in b[from:to].
func (s *Set) scan(b []byte, from, to int) hit {
	for i := from; i < to; i++ {
		if !s.first[b[i]] && b[i] != '\\' || !s.mayStart(b[i:]) {
			continue
		}
		for j := range s.pairs {
			if size, fit := compare(b[i:], s.pairs[j].Old); fit == matches {
				return hit{i, size, &s.pairs[j]}
			}
		}
	}
	return hit{}
}

// undecided returns where the longest suffix of b starts that more bytes could
// turn into a secret.
func (s *Set) undecided(b []byte) int {
	from := max(0, len(b)-s.longest*maxSpelling)
	if tail := b[from:]; bytes.IndexByte(tail, '\\') < 0 && bytes.IndexByte(tail, '\n') < 0 && bytes.IndexByte(tail, '\r') < 0 {
		from = max(0, len(b)-s.longest)
	}
	for i := from; i < len(b); i++ {
		if !s.mayStart(b[i:]) {
			continue
		}
		for _, p := range s.pairs {
			if _, fit := compare(b[i:], p.Old); fit == partial {
				return i
			}
		}
	}
	return len(b)
}

// Contains reports whether b holds a secret.
func (s *Set) Contains(b []byte) bool {
	return s.index(b).pair != nil
}

// ContainsFold is Contains for short ASCII text whose letter case may have been
// changed, such as a header's name.
func (s *Set) ContainsFold(text string) bool {
	for _, p := range s.pairs {
		if len(p.Old) <= len(text) && strings.Contains(strings.ToLower(text), strings.ToLower(p.Old)) {
			return true
		}
	}
	return false
}

// String returns text with its secrets replaced.
func (s *Set) String(text string) string {
	if len(text) < s.shortest || !s.Contains([]byte(text)) {
		return text
	}
	var out bytes.Buffer
	w := s.Writer(&out)
	w.Write([]byte(text))
	w.Close()
	return out.String()
}

// A Writer replaces secrets in a stream, however it is split. It passes on
// everything at once except a suffix that may begin a secret.
type Writer struct {
	set      *Set
	dst      io.Writer
	held     []byte
	out      []byte
	run      int // how many characters of base64 end what has been passed on
	replaced bool
}

// Writer returns a Writer that writes to dst at most once for each Write.
func (s *Set) Writer(dst io.Writer) *Writer { return &Writer{set: s, dst: dst} }

// Replaced reports whether a secret has been found.
func (w *Writer) Replaced() bool { return w.replaced }

func (w *Writer) Write(p []byte) (int, error) {
	b := p
	if len(w.held) > 0 {
		w.held = append(w.held, p...)
		b = w.held
	}
	if endsPlainLine(b, w.run) {
		return len(p), w.emit(b, decided)
	}
	return len(p), w.emit(b, w.set.undecided)
}

// Close ends a stream and writes what was held back. The Writer may then be
// used for another. Do not close a stream that was cut short: what is held may
// be most of a secret.
func (w *Writer) Close() error {
	return w.emit(w.held, decided)
}

func decided(b []byte) int { return len(b) }

func (w *Writer) emit(b []byte, undecided func([]byte) int) (err error) {
	out, end, found := w.out[:0], undecided(b), false
	for {
		h := w.set.index(b)
		if h.pair == nil || h.at >= end {
			break
		}
		out = append(append(out, b[:h.at]...), h.pair.New...)
		b, end, found = b[h.at+h.size:], end-h.at-h.size, true
		w.run = minWrap // The secret may have been part of such a run.
		if end < 0 {
			end = undecided(b)
		}
	}
	if found {
		out = append(out, b[:end]...)
		w.out, w.replaced = out, true
	} else {
		out = b[:end]
	}
	if len(out) > 0 {
		_, err = w.dst.Write(out)
	}
	w.run = base64Run(b[:end], w.run)
	w.held = append(w.held[:0], b[end:]...)
	return err
}
