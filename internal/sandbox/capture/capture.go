// Package capture takes a stream of any length in flat memory.
package capture

import (
	"fmt"
	"io"
	"unicode/utf8"
)

// An Output passes a stream on to a writer or, with none, keeps its start and
// its end.
type Output struct {
	w      io.Writer
	limit  int
	size   int64
	kept   []byte // the first headSize bytes, and then at least the last limit-headSize
	failed bool
}

// New returns an Output for w, or one that keeps at most limit bytes if w is
// nil. A negative limit keeps all.
func New(w io.Writer, limit int) *Output { return &Output{w: w, limit: limit} }

// headSize favours the end, where a failure is usually reported.
func (o *Output) headSize() int { return int(int64(o.limit) * 2 / 5) }

// Write takes the next bytes. After the writer's first error it drops them.
func (o *Output) Write(p []byte) (err error) {
	o.size += int64(len(p))
	if o.w != nil {
		if !o.failed {
			_, err = o.w.Write(p)
			o.failed = err != nil
		}
		return err
	}
	// Sliding only when there is a limit's worth to spare keeps it linear.
	if o.kept = append(o.kept, p...); o.limit >= 0 && len(o.kept)/2 > o.limit {
		head := o.headSize()
		o.kept = append(o.kept[:head], o.kept[len(o.kept)-(o.limit-head):]...)
	}
	return nil
}

// Size counts all that was written.
func (o *Output) Size() int64 { return o.size }

// Truncated reports whether String has a gap.
func (o *Output) Truncated() bool { return o.w == nil && o.limit >= 0 && o.size > int64(o.limit) }

// String returns what was kept, in at most limit bytes. A gap falls between
// characters, and holds a line that gives its size if there is room for one.
func (o *Output) String() string {
	if !o.Truncated() {
		return string(o.kept)
	}
	gap := func(n int64) string { return fmt.Sprintf("\n[... %d bytes omitted ...]\n", n) }
	room := o.limit - len(gap(o.size))
	if room < o.limit/2 {
		room, gap = o.limit, func(int64) string { return "" }
	}
	headSize := int(int64(room) * 2 / 5)
	tailSize := min(room-headSize, o.limit-o.headSize())
	head, tail := WholeCharacters(o.kept[:headSize]), o.kept[len(o.kept)-tailSize:]
	for i := 1; i < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); i++ {
		tail = tail[1:]
	}
	return string(head) + gap(o.size-int64(len(head)+len(tail))) + string(tail)
}

// WholeCharacters drops a character that is cut short at the end of p.
func WholeCharacters(p []byte) []byte {
	for i := len(p) - 1; i >= 0 && i > len(p)-utf8.UTFMax; i-- {
		if utf8.RuneStart(p[i]) {
			if !utf8.FullRune(p[i:]) {
				return p[:i]
			}
			break
		}
	}
	return p
}
