//go:build linux

package daemon

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxNotices bounds the notices that wait for one reply.
const maxNotices = 16

// notify keeps a notice for the next command to end.
func (d *daemon) notify(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.notices = addNotice(d.notices, fmt.Sprintf(format, args...))
}

func addNotice(notices []string, text string) []string {
	text = oneLine(text)
	if len(notices) >= maxNotices || slices.Contains(notices, text) {
		return notices
	}
	return append(notices, text)
}

// oneLine writes whatever does not print as an escape, such as \n or \u009b. Every
// notice and error goes through it, because they name files that the sandbox has
// named, and such a name must not forge a line or steer a terminal.
func oneLine(text string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if !strconv.IsGraphic(r) || r == utf8.RuneError {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		b.WriteString(char)
		text = text[size:]
	}
	return b.String()
}
