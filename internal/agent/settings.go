package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/tailscale/hujson"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// Settings describe one of an agent's files of settings, in JSON or TOML.
type Settings struct {
	// File is its path under the home.
	File string
	// Keep lists the settings, with dots between levels, that come from the user's own file. No
	// others do: they may hold secrets, or name programs on the user's machine. With none, the
	// user's file is not read.
	Keep string
	// Set is JSON with the settings that hutch needs. [interior.blanks] lists what it may
	// have in braces.
	Set string
}

type table = map[string]any

// blanks fills in the braces in [Settings.Set].
func (in *interior) blanks(a Agent, key Key) *strings.Replacer {
	standIn := in.vars[key.Env]
	return strings.NewReplacer(
		"{dir}", in.dir, "{top}", in.top, "{url}", cmp.Or(key.url, a.URL),
		"{key}", standIn, "{key-end}", standIn[max(len(standIn)-20, 0):],
	)
}

// fromUser returns the settings to keep from the user's file. A file that cannot be read
// draws a notice, since the agent works without it.
func (s Settings) fromUser(file string, secrets secrets, notify func(string)) table {
	kept := table{}
	if s.Keep == "" {
		return kept
	}
	text, err := home.ReadText(file)
	if errors.Is(err, fs.ErrNotExist) {
		return kept
	} else if err != nil {
		notify(fmt.Sprintf("your settings do not go into the sandbox: %v", err))
		return kept
	}
	all, err := s.decode([]byte(text))
	if err != nil {
		// The parser's message is left out, because it may quote a secret.
		notify(fmt.Sprintf("your settings do not go into the sandbox, because %s cannot be parsed", file))
	}
	for name := range strings.FieldsSeq(s.Keep) {
		setting := pick(all, strings.Split(name, "."))
		encoded, _ := json.Marshal(setting)
		if what := secrets.find(encoded); what != "" {
			notify(fmt.Sprintf("%s in %s does not go into the sandbox, because it holds %s", name, file, what))
		} else {
			merge(kept, setting)
		}
	}
	return kept
}

// pick returns a table with just the setting that some keys lead to, or nil.
func pick(from table, keys []string) table {
	value := from[keys[0]]
	if len(keys) > 1 {
		inner, _ := value.(table)
		if picked := pick(inner, keys[1:]); picked != nil {
			return table{keys[0]: picked}
		}
	} else if value != nil {
		return table{keys[0]: value}
	}
	return nil
}

// merge lays one table over another. A nil value removes its key.
func merge(into, from table) {
	for key, value := range from {
		old, wasTable := into[key].(table)
		if inner, isTable := value.(table); isTable && wasTable {
			merge(old, inner)
		} else if value == nil {
			delete(into, key)
		} else {
			into[key] = value
		}
	}
}

// fill returns a decoded JSON value with its blanks filled in.
func fill(value any, blanks *strings.Replacer) any {
	switch v := value.(type) {
	case string:
		return blanks.Replace(v)
	case []any:
		for i := range v {
			v[i] = fill(v[i], blanks)
		}
	case table:
		filled := table{}
		for key, inner := range v {
			filled[blanks.Replace(key)] = fill(inner, blanks)
		}
		return filled
	}
	return value
}

// write lays the user's settings, and then hutch's, over those that the sandbox has, which
// include what the agent remembers of earlier runs.
func (s Settings) write(ctx context.Context, box *hutch.Sandbox, file string, users table, blanks *strings.Replacer) error {
	if s.Set == "" && len(users) == 0 {
		return nil
	}
	settings, err := s.read(ctx, box, file)
	if err != nil {
		return err
	}
	merge(settings, users)
	if s.Set != "" {
		var own table
		if err := json.Unmarshal([]byte(s.Set), &own); err != nil {
			return err
		}
		merge(settings, fill(own, blanks).(table))
	}
	encoded, err := s.encode(settings)
	if err != nil {
		return err
	}
	return box.WriteFile(ctx, file, bytes.NewReader(encoded))
}

// read returns the settings in a sandbox's file. It moves a file that makes no sense aside.
func (s Settings) read(ctx context.Context, box *hutch.Sandbox, file string) (table, error) {
	f, err := box.OpenFile(ctx, file)
	if errors.Is(err, fs.ErrNotExist) {
		return table{}, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxSettings))
	if err != nil {
		return nil, err
	}
	settings, err := s.decode(data)
	if err != nil {
		return table{}, box.Rename(ctx, file, file+".unread")
	}
	return settings, nil
}

// These bound a file of settings, whose parsers recurse for each bracket that is open.
const (
	maxSettings = 4 << 20
	maxBrackets = 50_000
)

func (s Settings) isTOML() bool { return path.Ext(s.File) == ".toml" }

func (s Settings) decode(data []byte) (table, error) {
	settings := table{}
	if len(data) >= maxSettings || bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxBrackets {
		return nil, errors.New("the file is too large")
	} else if s.isTOML() || len(bytes.TrimSpace(data)) == 0 {
		return settings, toml.Unmarshal(data, &settings)
	}
	// Most of the agents allow comments in their JSON.
	data, err := hujson.Standardize(append(bytes.Clone(data), '\n'))
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&settings); err != nil || settings == nil {
		return nil, errors.New("the file is not a JSON object")
	}
	return settings, nil
}

func (s Settings) encode(settings table) ([]byte, error) {
	if s.isTOML() {
		return toml.Marshal(settings)
	}
	return json.MarshalIndent(settings, "", "  ")
}
