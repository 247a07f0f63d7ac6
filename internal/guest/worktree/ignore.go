package worktree

import (
	"slices"
	"strings"
)

// A pattern is one line of a .gitignore file.
type pattern struct {
	// name is the glob of a pattern that matches a name at any depth.
	name string
	// parts are the globs of a pattern with a slash, one for each step down from the
	// directory of its file, which is depth steps from the top.
	parts []string
	depth int

	// suffix says that name is plain text, but perhaps for a star at its start. Most are.
	suffix  bool
	negated bool
	dirOnly bool
}

// parsePatterns reads a .gitignore file whose directory is depth steps from the top.
func parsePatterns(text string, depth int) (patterns []pattern) {
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = trimSpaces(strings.TrimSuffix(line, "\r"))
		if strings.HasPrefix(line, "#") {
			continue
		}
		p := pattern{depth: depth}
		line, p.negated = strings.CutPrefix(line, "!")
		line, p.dirOnly = strings.CutSuffix(line, "/")
		if line == "" {
			continue
		}
		if strings.Contains(line, "/") {
			p.parts = strings.Split(strings.TrimPrefix(line, "/"), "/")
			if last := len(p.parts) - 1; isDoubleStar(p.parts[last]) {
				p.parts = slices.Insert(p.parts, last, "*") // it matches what is inside, and not the directory
			}
		} else {
			p.name, p.suffix = line, !strings.ContainsAny(strings.TrimPrefix(line, "*"), `*?[\`)
		}
		patterns = append(patterns, p)
	}
	return patterns
}

// trimSpaces drops the spaces at the end that no backslash protects.
func trimSpaces(line string) string {
	end := 0
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if line[i] == ' ' {
			continue
		}
		end = min(i+1, len(line))
	}
	return line[:end]
}

func isDoubleStar(glob string) bool { return len(glob) > 1 && strings.Trim(glob, "*") == "" }

// ignored reports whether the last pattern to match a path, given as its steps, excludes it.
func ignored(patterns []pattern, steps []string, isDir bool) bool {
	name := steps[len(steps)-1]
	for i := len(patterns) - 1; i >= 0; i-- {
		var matches bool
		switch p := &patterns[i]; {
		case p.dirOnly && !isDir:
		case p.parts != nil:
			matches = matchSteps(p.parts, steps[p.depth:])
		case !p.suffix:
			matches = matchName(p.name, name)
		case p.name[0] == '*':
			matches = strings.HasSuffix(name, p.name[1:])
		default:
			matches = name == p.name
		}
		if matches {
			return !patterns[i].negated
		}
	}
	return false
}

// matchSteps and matchName go back only to the latest star, so no pattern takes them long.
func matchSteps(globs, steps []string) bool {
	g, s, star, resume := 0, 0, -1, 0
	for s < len(steps) {
		switch {
		case g < len(globs) && isDoubleStar(globs[g]):
			star, resume, g = g, s, g+1
		case g < len(globs) && matchName(globs[g], steps[s]):
			g, s = g+1, s+1
		case star >= 0:
			resume++
			g, s = star+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(globs[g:], func(glob string) bool { return !isDoubleStar(glob) })
}

func matchName(glob, name string) bool {
	g, n, star, resume := 0, 0, -1, 0
	for n < len(name) {
		if g < len(glob) && glob[g] == '*' {
			star, resume, g = g, n, g+1
		} else if width := matchByte(glob[g:], name[n]); width > 0 {
			g, n = g+width, n+1
		} else if star >= 0 {
			resume++
			g, n = star+1, resume
		} else {
			return false
		}
	}
	return strings.Trim(glob[g:], "*") == ""
}

// matchByte returns the length of glob's first item if that matches c, and otherwise 0.
func matchByte(glob string, c byte) int {
	switch {
	case glob == "":
	case glob[0] == '[':
		return matchSet(glob, c)
	case glob[0] == '\\':
		if len(glob) > 1 && glob[1] == c {
			return 2
		}
	case glob[0] == '?' || glob[0] == c:
		return 1
	}
	return 0
}

// classes has the ranges of each named class, as pairs of bytes.
var classes = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
	"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "  \t\n\r\r", "upper": "AZ", "xdigit": "09AFaf",
}

// matchSet is matchByte for a glob that starts with a bracket.
func matchSet(glob string, c byte) int {
	i, found := 1, false
	negated := strings.HasPrefix(glob, "[!") || strings.HasPrefix(glob, "[^")
	if negated {
		i++
	}
	next := func() byte {
		if glob[i] == '\\' && i+1 < len(glob) {
			i++
		}
		i++
		return glob[i-1]
	}
	for first := i; i < len(glob); {
		if glob[i] == ']' && i > first {
			if found == negated {
				return 0
			}
			return i + 1
		}
		if rest, ok := strings.CutPrefix(glob[i:], "[:"); ok {
			if class, _, closed := strings.Cut(rest, ":]"); closed && classes[class] != "" {
				for ranges := classes[class]; ranges != ""; ranges = ranges[2:] {
					found = found || ranges[0] <= c && c <= ranges[1]
				}
				i += len(class) + 4
				continue
			}
		}
		low := next()
		found = found || c == low
		if i+1 < len(glob) && glob[i] == '-' && glob[i+1] != ']' {
			i++
			high := next()
			found = found || low <= c && c <= high
		}
	}
	return 0
}
