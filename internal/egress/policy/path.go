package policy

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Servers do not agree on what a path means, and hutch sends it on unchanged. So
// a path that could climb out of its directory on some server is not judged at
// all, and any other is read in each of the ways that remain. An allowing rule
// must match every reading, and a denying rule needs only one.

// readings are the ways to divide one path into decoded segments.
type readings struct {
	// strict divides at the slashes that were written as slashes.
	strict []string
	// loose also divides at encoded slashes, and drops empty segments.
	loose []string
	// cut is loose up to an encoded "?" or "#", which is where the path ends for
	// a server behind a front end that decodes it.
	cut []string
}

// readPath reads a path as it was sent, without its query. A final slash does not count.
func readPath(path string) (readings, error) {
	if !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "//") || strings.ContainsAny(path, "?#") {
		return readings{}, errors.New(`does not begin with exactly one slash, or has a "?" or "#"`)
	}
	decoded, err := url.PathUnescape(path)
	switch {
	case err != nil || !utf8.ValidString(decoded) || strings.ContainsFunc(decoded, unicode.IsControl):
		return readings{}, errors.New("has a broken escape or a control character")
	case hasEscape(decoded):
		return readings{}, errors.New("is encoded twice")
	case strings.ContainsAny(decoded, `\;`):
		return readings{}, errors.New("has a backslash or a semicolon")
	}
	isSlash := func(r rune) bool { return r == '/' }
	r := readings{loose: strings.FieldsFunc(decoded, isSlash)}
	r.cut = r.loose
	if end := strings.IndexAny(decoded, "?#"); end >= 0 {
		r.cut = strings.FieldsFunc(decoded[:end], isSlash)
	}
	if slices.ContainsFunc(r.loose, isDots) || slices.ContainsFunc(r.cut, isDots) {
		return readings{}, errors.New(`has a "." or ".." segment`)
	}
	if path == "/" {
		return r, nil
	}
	for segment := range strings.SplitSeq(strings.TrimSuffix(path[1:], "/"), "/") {
		segment, _ = url.PathUnescape(segment)
		// npm writes the package @scope/name as @scope%2fname, and registries read both alike.
		if scope, name, ok := strings.Cut(segment, "/"); ok && strings.HasPrefix(scope, "@") {
			r.strict, segment = append(r.strict, scope), name
		}
		r.strict = append(r.strict, segment)
	}
	return r, nil
}

// isDots allows for servers on Windows, which drop the spaces and dots that end a name.
func isDots(segment string) bool { return segment[0] == '.' && strings.Trim(segment, ". ") == "" }

func hasEscape(text string) bool {
	isHex := func(c byte) bool { return strings.IndexByte("0123456789abcdefABCDEF", c) >= 0 }
	for i := range len(text) - 2 {
		if text[i] == '%' && (isHex(text[i+1]) && isHex(text[i+2]) || text[i+1] == 'u' && isHex(text[i+2])) {
			return true
		}
	}
	return false
}

// folded returns the readings without letter case, which many servers ignore.
func (r readings) folded() readings {
	all := func(segments []string) []string {
		out := make([]string, len(segments))
		for i, segment := range segments {
			out[i] = fold(segment)
		}
		return out
	}
	return readings{all(r.strict), all(r.loose), all(r.cut)}
}

func fold(text string) string { return strings.ToLower(strings.ToUpper(text)) }

func checkPattern(pattern string) error {
	if strings.Contains(pattern, "?") {
		return errors.New("a rule cannot match a query; end it before the question mark")
	}
	r, err := readPath(pattern)
	partial := func(segment string) bool { return segment != "**" && strings.Contains(segment, "**") }
	switch {
	case err != nil:
		return errors.New("it " + err.Error())
	case strings.Contains(pattern, "//"):
		return errors.New("it has a doubled slash")
	case strings.Contains(strings.ToLower(pattern), "%2a"):
		return errors.New("a rule cannot tell an encoded * from a wildcard; write *")
	case slices.ContainsFunc(r.strict, partial) || slices.ContainsFunc(r.loose, partial):
		return errors.New("** stands for whole segments, as in /docs/**")
	}
	return nil
}

// matchPath matches segments: "**" stands for any number of them, and "*" for any part of one.
func matchPath(pattern, segments []string) bool {
	return matchWild(pattern, segments, "**", func(p, segment string) bool {
		if !strings.Contains(p, "*") {
			return p == segment
		}
		return matchWild([]byte(p), []byte(segment), '*', func(a, b byte) bool { return a == b })
	})
}

// matchWild matches a pattern in which wild stands for any number of items. It goes
// back to the last wildcard only, so no input makes it slower than quadratic.
func matchWild[T comparable](pattern, items []T, wild T, match func(p, item T) bool) bool {
	p, lastWild, resume := 0, -1, 0
	for i := 0; i < len(items); {
		switch {
		case p < len(pattern) && pattern[p] == wild:
			lastWild, resume, p = p, i, p+1
		case p < len(pattern) && match(pattern[p], items[i]):
			p, i = p+1, i+1
		case lastWild >= 0:
			resume++
			p, i = lastWild+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(rest T) bool { return rest != wild })
}
