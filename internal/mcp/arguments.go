package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// argumentSchema describes the fields of Args to a model.
func argumentSchema[Args any]() *jsonschema.Schema {
	schema, err := jsonschema.For[Args](nil)
	if err != nil {
		panic(err)
	}
	// A pointer's schema has a list of types, which some models' APIs refuse.
	for _, p := range schema.Properties {
		if n := len(p.Types); n > 0 {
			p.Type, p.Types = p.Types[n-1], nil
		}
	}
	return schema
}

// decodeArguments reads a tool's arguments as models write them: null means
// absent, and a value whose meaning is plain may have the wrong JSON type. Its
// errors tell the model what to send.
func decodeArguments(tool string, schema *jsonschema.Schema, data json.RawMessage, into any) error {
	var given map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if len(data) > 0 && decoder.Decode(&given) != nil {
		return fmt.Errorf("the arguments are not a JSON object. %s", usage(tool, schema))
	}
	maps.DeleteFunc(given, func(_ string, value any) bool { return value == nil })
	missing := slices.DeleteFunc(slices.Clone(schema.Required), func(name string) bool { return given[name] != nil })
	for _, name := range slices.Sorted(maps.Keys(given)) {
		property := schema.Properties[name]
		if property == nil {
			return fmt.Errorf("there is no argument %.60q%s %s", name, suggest(name, schema, missing), usage(tool, schema))
		}
		value, ok := convert(given[name], property.Type)
		if !ok {
			return fmt.Errorf("%s must be %s. %s", name, typeInWords[property.Type], property.Description)
		}
		given[name] = value
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s is missing. %s", missing[0], usage(tool, schema))
	}
	converted, err := json.Marshal(given)
	if err != nil {
		return err
	}
	return json.Unmarshal(converted, into)
}

var typeInWords = map[string]string{
	"string": "a string", "boolean": "true or false", "number": "a number, with no unit", "integer": "a whole number",
}

// convert returns a decoded JSON value as the schema's type. An empty string is
// how some models leave out a number or a boolean, and becomes nil.
func convert(value any, schemaType string) (converted any, ok bool) {
	switch value.(type) {
	case []any, map[string]any:
		return nil, false
	}
	text := fmt.Sprint(value)
	if schemaType == "string" {
		return text, true
	}
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, true
	} else if schemaType == "boolean" {
		b, err := strconv.ParseBool(text)
		return b, err == nil
	}
	n, err := strconv.ParseFloat(text, 64)
	if schemaType == "integer" {
		return int64(n), err == nil && n == math.Trunc(n) && math.Abs(n) < math.MaxInt64
	}
	return n, err == nil && !math.IsNaN(n) && !math.IsInf(n, 0)
}

// otherNames are what other agents' tools call the same arguments.
var otherNames = map[string]string{
	"cmd": "command", "script": "command", "dir": "cwd", "directory": "cwd", "workdir": "cwd", "workingdirectory": "cwd",
	"id": "job", "file": "path", "filename": "path", "oldtext": "old_string", "newtext": "new_string",
}

// suggest ends the sentence about an unknown argument, with the one that was
// probably meant if there is one.
func suggest(unknown string, schema *jsonschema.Schema, missing []string) string {
	fold := func(name string) string { return strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(name)) }
	unknown = fold(unknown)
	for _, name := range schema.PropertyOrder {
		if otherNames[unknown] == name || strings.Contains(unknown, fold(name)) || len(unknown) > 2 && strings.Contains(fold(name), unknown) {
			return "; did you mean " + name + "?"
		}
	}
	if len(missing) == 1 {
		return "; did you mean " + missing[0] + "?"
	}
	return "."
}

// usage is a sentence that lists a tool's arguments.
func usage(tool string, schema *jsonschema.Schema) string {
	if len(schema.PropertyOrder) == 0 {
		return tool + " takes no arguments."
	}
	names := slices.Clone(schema.PropertyOrder)
	for i, name := range names {
		if slices.Contains(schema.Required, name) {
			names[i] += " (required)"
		}
	}
	return tool + " takes " + strings.Join(names, ", ") + "."
}
