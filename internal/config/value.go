package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// A source is a file or a variable.
type source struct {
	name     string
	variable bool
	dir      string              // where relative paths start; "" is the working directory
	expand   func(string) string // if set, is applied to each text
	spent    int                 // how much of the budget the values so far have used
}

// budget bounds what a source may amount to with its aliases followed. Each
// value costs its length and nodeCost.
const (
	budget   = 4 << 20
	nodeCost = 128
)

// A value is a piece of YAML that knows where it came from. Scalars are read
// by their text, whatever type YAML would give them.
type value struct {
	node   *yaml.Node
	source *source
	key    string // as in "egress.allow"
	line   int
}

type entry struct {
	name string
	value
}

func variable(name, text string) value {
	return value{node: scalar(text), source: &source{name: name, variable: true}}
}

func (v value) errorf(format string, args ...any) error {
	where := v.source.name
	if !v.source.variable {
		where = fmt.Sprintf("%s:%d", where, max(v.line, 1))
	}
	if v.key != "" {
		where += ": " + v.key
	}
	return fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

// child returns a part of v, with an alias followed.
func (v value) child(n *yaml.Node) (value, error) {
	v.line = max(v.line, n.Line)
	if n.Kind == yaml.AliasNode && n.Alias != nil {
		n = n.Alias
	}
	v.node = n
	v.source.spent += nodeCost + len(n.Value)
	if v.source.spent > budget {
		return v, v.errorf("there are too many values, counting those of aliases; shorten the file")
	}
	return v, nil
}

// missing reports whether v has no value at all, as a key with nothing after it.
func (v value) missing() bool { return isNull(v.node) && v.node.Anchor == "" }

// raw returns a scalar exactly as written.
func (v value) raw() (string, error) {
	n := v.node
	switch {
	case n.Kind != yaml.ScalarNode:
		return "", v.errorf("expected one value, not a list or a map; if it is text, put it in quotes")
	case !strings.HasPrefix(n.ShortTag(), "!!"), n.Anchor != "" && n.Value == "" && isNull(n):
		return "", v.errorf("put a value that begins with ! or & in quotes")
	case v.source.expand != nil:
		return v.source.expand(n.Value), nil
	}
	return n.Value, nil
}

func (v value) text() (string, error) {
	text, err := v.raw()
	return strings.TrimSpace(text), err
}

// inline opens up a list or map that is written as a string, as it must be in
// a variable.
func (v value) inline() (value, error) {
	text := strings.TrimSpace(v.node.Value)
	if v.node.Kind != yaml.ScalarNode || !strings.HasPrefix(text, "[") && !strings.HasPrefix(text, "{") {
		return v, nil
	}
	node, err := parseInline(text)
	if err != nil {
		return v, v.errorf("%w", err)
	}
	v.node = node
	return v, nil
}

// items returns the items of a list. A lone scalar is split into items, or is
// the only one if split is nil.
func (v value) items(split func(string) []string) ([]value, error) {
	v, err := v.inline()
	if err != nil {
		return nil, err
	}
	nodes := v.node.Content
	switch {
	case v.node.Kind == yaml.MappingNode:
		return nil, v.errorf(`expected a list, as in [a, b] or lines that begin with "- "`)
	case v.node.Kind == yaml.SequenceNode:
	case split == nil:
		nodes = []*yaml.Node{v.node}
	default:
		if _, err := v.raw(); err != nil {
			return nil, err
		}
		for _, word := range split(v.node.Value) {
			nodes = append(nodes, scalar(word))
		}
	}
	items := []value{}
	for _, n := range nodes {
		item, err := v.child(n)
		if err != nil {
			return nil, err
		}
		if !item.missing() || n.Value == "~" {
			items = append(items, item)
		}
	}
	return items, nil
}

// words splits at commas and spaces.
func words(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// entries returns a map's entries in order, repeated keys included, and then
// those that it merges in with "<<" and does not have itself.
func (v value) entries() ([]entry, error) {
	if v.missing() {
		return nil, nil
	}
	if v.node.Kind != yaml.MappingNode {
		return nil, v.errorf(`expected lines of "key: value", with a space after the colon`)
	}
	var entries, merged []entry
	for pair := range slices.Chunk(v.node.Content, 2) {
		key, err := v.child(pair[0])
		if err != nil {
			return nil, err
		}
		if key.node.Kind != yaml.ScalarNode {
			return nil, key.errorf("a key must be a word; if this is text, put it in quotes")
		}
		item, err := key.child(pair[1])
		if err != nil {
			return nil, err
		}
		item.line = key.line
		if key.node.ShortTag() != "!!merge" {
			entries = append(entries, entry{strings.TrimSpace(key.node.Value), item})
			continue
		}
		others := []value{item}
		if item.node.Kind == yaml.SequenceNode {
			if others, err = item.items(nil); err != nil {
				return nil, err
			}
		}
		for _, other := range others {
			// A merge costs enough that one which includes itself ends soon.
			v.source.spent += budget / 1000
			more, err := other.entries()
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		}
	}
	if merged == nil {
		return entries, nil
	}
	has := map[string]bool{}
	for _, e := range entries {
		has[e.name] = true
	}
	for _, e := range merged {
		if !has[e.name] {
			has[e.name] = true
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// named returns e's value, with e's name added to its key.
func (e entry) named(name string) value {
	e.key = strings.TrimPrefix(e.key+"."+name, ".")
	return e.value
}
