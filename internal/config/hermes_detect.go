package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// hermesSections are top-level keys of Hermes's that hutch does not have.
const hermesSections = "agent approvals auxiliary browser checkpoints code_execution command_allowlist compression " +
	"context cron curator custom_providers dashboard delegation discord display fallback_model fallback_providers " +
	"gateway honcho hooks human_delay logging mcp_servers model personalities platform_toolsets platforms plugins " +
	"privacy provider_routing providers quick_commands security session_reset skills slack streaming stt telegram " +
	"terminal timezone tool_output toolsets tts voice web whatsapp"

// isHermes tells Hermes's file from hutch's by its top-level entries. A doubtful
// file counts as hutch's, where an unknown key is an error and not ignored.
func isHermes(entries []entry, path string) bool {
	table := new(Loaded).keys()
	sections := strings.Fields(hermesSections)
	hermes, hasTerminal := inHermesHome(path), false
	var ours, nearlyOurs bool
	for _, e := range entries {
		name := strings.ToLower(e.name)
		k, known := findKey(table, name)
		switch {
		case name == "_config_version":
			return true
		case known && inHutchShape(k, e.value):
			ours = true
		case slices.Contains(sections, name), name == "proxy" && hasKey(e.node, "enabled"), name == "memory" && hasKey(e.node, "memory_enabled"):
			hermes = true
			hasTerminal = hasTerminal || name == "terminal"
		case !known && !nearlyOurs:
			_, distance := nearest(name, keyNames(table))
			nearlyOurs = distance <= 1 && e.node.Kind != yaml.MappingNode
		}
	}
	return hermes && !ours && (hasTerminal || !nearlyOurs)
}

// inHutchShape reports whether v could be the value of hutch's key k. Hermes
// has sections called memory, network and runtime.
func inHutchShape(k key, v value) bool {
	return !v.missing() && (v.node.Kind != yaml.MappingNode || k.name == "env" || k.section != nil)
}

func hasKey(n *yaml.Node, name string) bool {
	return n.Kind == yaml.MappingNode && slices.ContainsFunc(n.Content, func(k *yaml.Node) bool { return strings.EqualFold(k.Value, name) })
}

// inHermesHome reports whether path is where Hermes keeps a config file.
func inHermesHome(path string) bool {
	dir, file := filepath.Dir(path), filepath.Base(path)
	if named := os.Getenv("HERMES_HOME"); named != "" && resolve(filepath.Clean(named)) == resolve(dir) {
		return file == "config.yaml"
	}
	if parent := filepath.Dir(dir); filepath.Base(parent) == "profiles" {
		dir = filepath.Dir(parent)
	}
	return file == "config.yaml" && filepath.Base(dir) == ".hermes"
}
