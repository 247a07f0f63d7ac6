package hostenv

import (
	"errors"
	"fmt"
	"strings"
)

// blanks include the no-break space, which comes with text copied from the web.
const blanks = " \t\u00a0"

// parse reads the text of a .env file. Nothing is expanded, and the last value
// of a name wins. An error starts with a line number and quotes nothing, since
// any part of the file may be a secret.
func parse(text string) (map[string]string, error) {
	vars := map[string]string{}
	for rest := text; rest != ""; {
		name, value, after, err := entry(rest)
		if err != nil {
			return nil, fmt.Errorf("%d: %w", 1+strings.Count(text[:len(text)-len(rest)], "\n"), err)
		}
		if name != "" {
			vars[name] = value
		}
		rest = after
	}
	return vars, nil
}

// entry consumes one line, or several if a quoted value spans them. The name
// is empty if they set nothing.
func entry(text string) (name, value, rest string, err error) {
	// Joining two files can leave a byte order mark at the start of a line.
	text = strings.TrimLeft(text, blanks+"\uFEFF")
	if after, ok := strings.CutPrefix(text, "export"); ok {
		if next := strings.TrimLeft(after, blanks); next != after && !strings.HasPrefix(next, "=") {
			text = next
		}
	}
	line, rest, _ := strings.Cut(text, "\n")
	if isComment(line) {
		return "", "", rest, nil
	}
	name, raw, assigns := strings.Cut(line, "=")
	name = strings.TrimRight(name, blanks)
	// Other programs that share the file allow dots and dashes in names.
	if !ValidName(strings.ReplaceAll(strings.ReplaceAll(name, ".", "_"), "-", "_")) {
		return "", "", "", errors.New("expected NAME=value")
	}
	if !assigns {
		return "", "", rest, nil
	}
	start := strings.TrimLeft(raw, blanks)
	if start == "" || start[0] != '"' && start[0] != '\'' {
		return name, bare(raw), rest, nil
	}
	value, after, closed := quoted(text[len(line)-len(start):])
	if !closed {
		return "", "", "", errors.New("a quote is never closed")
	}
	line, rest, _ = strings.Cut(after, "\n")
	if !isComment(line) {
		return "", "", "", errors.New("text follows the closing quote; put the whole value in one pair of quotes")
	}
	return name, value, rest, nil
}

func isComment(line string) bool {
	line = strings.TrimLeft(line, blanks)
	return line == "" || line[0] == '#'
}

// bare returns an unquoted value. A "#" starts a comment only after a blank.
func bare(raw string) string {
	raw, _, _ = strings.Cut(raw, " #")
	raw, _, _ = strings.Cut(raw, "\t#")
	return strings.Trim(raw, blanks)
}

// quoted reads the value that text's first byte opens. Only double quotes have
// escapes, and a backslash that starts none stays.
func quoted(text string) (value, rest string, closed bool) {
	if text[0] == '\'' {
		return strings.Cut(text[1:], "'")
	}
	var b strings.Builder
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == '"' {
			return b.String(), text[i+1:], true
		}
		if c == '\\' && i+1 < len(text) {
			if n := strings.IndexByte(`nrt"\$`, text[i+1]); n >= 0 {
				c = "\n\r\t\"\\$"[n]
				i++
			}
		}
		b.WriteByte(c)
	}
	return "", "", false
}
