package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

// A Rule is one entry of an allowlist or a deny list.
type Rule struct {
	Methods string // sorted, with a space between; empty means all
	Host    string // a normalized host, "*.name" or "*"
	Port    int    // 0 means 80 and 443, or in a deny list every port
	Path    string // a pattern that starts with "/"; empty means all
	Preset  string // the preset that it came from, if any
}

// Narrow reports whether the rule is about some of a host's requests only.
func (r Rule) Narrow() bool { return r.Methods != "" || r.Path != "" }

// String returns the rule as an entry that [Parse] reads back.
func (r Rule) String() string {
	host := r.Host
	if r.Port != 0 {
		host = Target{r.Host, r.Port}.String()
	}
	return strings.TrimSpace(r.Methods + " " + host + r.Path)
}

func (r Rule) covers(host string) bool {
	if suffix, ok := strings.CutPrefix(r.Host, "*"); ok {
		return strings.HasSuffix(host, suffix)
	}
	return r.Host == host
}

// A List is rules as they were written. A [Policy] decides by them.
type List []Rule

// Parse reads entries. Each is "@preset", or a host with optional methods before
// it and an optional path after it. A host is "name", "*.domain" or "*", with or
// without ":port".
func Parse(entries ...string) (List, error) {
	var list List
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if strings.HasPrefix(entry, "@") {
			rules, err := parsePreset(strings.ToLower(entry))
			if err != nil {
				return nil, err
			}
			list = append(list, rules...)
			continue
		}
		rule, err := parseRule(entry)
		if err != nil {
			return nil, err
		}
		list = append(list, rule)
	}
	return list, nil
}

// methods are those that a rule may name. A misspelt one would deny nothing.
const methods = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE " +
	"COPY LOCK MKCOL MOVE PROPFIND PROPPATCH REPORT SEARCH UNLOCK"

// IsMethod reports whether a rule may name word as a method.
func IsMethod(word string) bool { return slices.Contains(strings.Fields(methods), word) }

// Split divides text into entries at commas and spaces, except that methods stay
// with the host that follows them.
func Split(text string) (entries []string) {
	lead := ""
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if IsMethod(word) {
			lead += word + " "
		} else {
			entries, lead = append(entries, lead+word), ""
		}
	}
	if lead != "" {
		entries = append(entries, strings.TrimSpace(lead))
	}
	return entries
}

// parseRule quotes no more than the host, because a URL may hold a password.
func parseRule(entry string) (Rule, error) {
	words := strings.Fields(entry)
	place := ""
	if n := len(words) - 1; n >= 0 {
		words, place = words[:n], words[n]
	}
	host, path, hasPath := strings.Cut(place, "/")
	if _, err := netip.ParsePrefix(place); err == nil || strings.ContainsAny(strings.Join(words, "")+host, "/@") ||
		strings.HasPrefix(path, "/") {
		return Rule{}, errors.New(`an entry is a URL or a range; write only the host and any path, ` +
			`as in "example.com", "*.example.com:8443" or "GET example.com/docs/**"`)
	}
	if IsMethod(place) || slices.ContainsFunc(words, func(word string) bool { return !IsMethod(word) }) {
		return Rule{}, fmt.Errorf(`cannot use %.100q: an entry is one host, after any HTTP methods in capitals, as in "GET HEAD example.com"`,
			strings.Join(append(words, host), " "))
	}
	rule, err := parseHost(host)
	if err != nil {
		return Rule{}, fmt.Errorf(`cannot use %.100q as a host: %w; `+
			`write "example.com", "*.example.com", "example.com:8443" or a preset such as "@npm"`, host, err)
	}
	slices.Sort(words)
	rule.Methods = strings.Join(slices.Compact(words), " ")
	if !hasPath {
		return rule, nil
	}
	if path == "" && rule.Methods == "" {
		return Rule{}, fmt.Errorf(`"%s/" would mean the front page alone; leave out the slash for the whole host`, rule)
	}
	if err := checkPattern("/" + path); err != nil {
		return Rule{}, fmt.Errorf("cannot use the path given for %s: %w", rule.Host, err)
	}
	rule.Path = "/" + strings.TrimSuffix(path, "/")
	return rule, nil
}

func parseHost(text string) (Rule, error) {
	host, port, err := splitPort(text)
	if err != nil || host == "*" {
		return Rule{Host: host, Port: port}, err
	}
	host, wild := strings.CutPrefix(host, "*.")
	if host, err = Normalize(host); err != nil {
		return Rule{}, err
	}
	if wild {
		if isAddress(host) {
			return Rule{}, errors.New("a wildcard cannot stand for part of an address")
		}
		host = "*." + host
	}
	return Rule{Host: host, Port: port}, nil
}

// Canonical returns the one spelling of an entry.
func Canonical(entry string) (string, error) {
	list, err := Parse(entry)
	if err != nil {
		return "", err
	}
	if list[0].Preset != "" {
		return list[0].Preset, nil
	}
	return list[0].String(), nil
}

// Includes reports whether one of an allowlist's rules allows all that r does. r
// must state its port. A wildcard in r is matched as if it were a name, which only
// a wildcard as wide covers.
func (l List) Includes(r Rule) bool {
	return slices.ContainsFunc(l, func(wide Rule) bool {
		extra := func(method string) bool { return !hasWord(wide.Methods, method) }
		return wide.covers(r.Host) && (wide.Port == r.Port || wide.Port == 0 && Target{Port: r.Port}.Web()) &&
			(wide.Methods == "" || r.Methods != "" && !slices.ContainsFunc(strings.Fields(r.Methods), extra)) &&
			(wide.Path == "" || wide.Path == r.Path)
	})
}

func hasWord(words, word string) bool {
	for w := range strings.FieldsSeq(words) {
		if w == word {
			return true
		}
	}
	return false
}
