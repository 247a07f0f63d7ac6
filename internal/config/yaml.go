package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// parseFile returns a file's one document. It does not expand aliases, whose
// size is counted when a key's reader follows them.
func parseFile(text, path string) (value, error) {
	node, line, err := parseYAML(text)
	if err != nil {
		return value{}, fmt.Errorf("%s:%d: %w", path, line, err)
	}
	if line := noBreakIndent(node, strings.Split(text, "\n")); line > 0 {
		return value{}, fmt.Errorf("%s:%d: %w", path, line, errNoBreakSpace)
	}
	return value{node: node, source: &source{name: path}}, nil
}

const noBreakSpace = "\u00a0"

var errNoBreakSpace = errors.New("not valid YAML: this line or the one before has a no-break space, " +
	"as text copied from a web page may; retype its spaces")

// noBreakIndent returns the first line that is indented with a no-break space,
// or 0. YAML takes that space for part of the key, which moves the key out of
// its section. In a Hermes file the setting would then be ignored.
func noBreakIndent(n *yaml.Node, lines []string) int {
	if n.Style == 0 && strings.HasPrefix(n.Value, noBreakSpace) && n.Line <= len(lines) &&
		strings.HasPrefix(strings.TrimLeft(lines[n.Line-1], " "), noBreakSpace) {
		return n.Line
	}
	for _, child := range n.Content {
		if line := noBreakIndent(child, lines); line > 0 {
			return line
		}
	}
	return 0
}

func parseYAML(text string) (root *yaml.Node, line int, err error) {
	root = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, 0, nil
		case err != nil:
			line, err := syntaxError(err, text)
			return nil, line, err
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case !isNull(root):
			return nil, document.Line, errors.New(`a second document starts here; remove the "---"`)
		default:
			root = document.Content[0]
		}
	}
}

// syntaxError rewords the library's error so that it quotes none of the text.
func syntaxError(err error, text string) (line int, _ error) {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return 1, errors.New("not valid YAML")
	}
	line = max(e.Mark.Line, 1)
	if e.Stage == yaml.ReaderStage { // The reader counts bytes and not lines.
		line = 1 + strings.Count(text[:min(e.Mark.Index, len(text))], "\n")
	}
	lines := strings.Split(text, "\n")
	current := lines[min(line, len(lines))-1]
	indent := current[:len(current)-len(strings.TrimLeft(current, " \t"))]
	switch {
	case !utf8.ValidString(current):
		return line, errors.New("this line is not UTF-8; save the file as UTF-8")
	case strings.Contains(indent, "\t"):
		return line, errors.New("not valid YAML: indent with spaces, not tabs")
	case strings.HasPrefix(current, "```"):
		return line, errors.New("not valid YAML: remove the ``` lines around the settings")
	case strings.Contains(lines[max(min(line, len(lines))-2, 0)]+current, noBreakSpace):
		return line, errNoBreakSpace
	case strings.Contains(e.Message, "anchor") || strings.Contains(e.ContextMsg, "alias"):
		return line, errors.New(`not valid YAML: put a value that begins with * or & in quotes`)
	case e.Stage != yaml.ScannerStage && e.Stage != yaml.ParserStage && e.Stage != yaml.ReaderStage:
		return line, errors.New("not valid YAML; try putting the value in quotes")
	}
	where := ""
	if start := e.ContextMark.Line; start > 0 && start != line {
		where = fmt.Sprintf(" in what starts on line %d", start)
	}
	return line, fmt.Errorf("not valid YAML: %s%s; check the indentation, and quote a value that begins with a symbol", e.Message, where)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// parseInline reads a list or map that is written inside a string. JSON gets
// its own parser, because YAML lacks its escapes for characters past U+FFFF.
func parseInline(text string) (*yaml.Node, error) {
	if !json.Valid([]byte(text)) {
		node, _, err := parseYAML(text)
		return node, err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var data any
	err := decoder.Decode(&data)
	return fromJSON(data), err
}

func fromJSON(data any) *yaml.Node {
	switch data := data.(type) {
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	case []any:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range data {
			node.Content = append(node.Content, fromJSON(item))
		}
		return node
	case map[string]any:
		node := &yaml.Node{Kind: yaml.MappingNode}
		for _, name := range slices.Sorted(maps.Keys(data)) {
			node.Content = append(node.Content, scalar(name), fromJSON(data[name]))
		}
		return node
	}
	return scalar(fmt.Sprint(data))
}
