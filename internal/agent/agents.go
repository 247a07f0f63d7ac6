package agent

import (
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// This file is all that hutch knows of each agent.

var (
	anthropicKey = Key{Env: "ANTHROPIC_API_KEY", URLEnv: "ANTHROPIC_BASE_URL"}
	openAIKey    = Key{Env: "OPENAI_API_KEY", URLEnv: "OPENAI_BASE_URL"}
	geminiKey    = Key{Env: "GEMINI_API_KEY", URLEnv: "GOOGLE_GEMINI_BASE_URL"}
)

// modelKeys returns the key of each built-in provider of models.
func modelKeys() []Key {
	keys := []Key{anthropicKey, openAIKey, geminiKey}
	for _, p := range egress.Providers() {
		// Anyone can own a name under Azure's wildcards, so that key needs hosts from the user.
		unfit := strings.Fields("GITHUB_TOKEN AZURE_OPENAI_API_KEY CODEX_API_KEY")
		if !slices.Contains(unfit, p.Env) && !slices.ContainsFunc(keys, func(k Key) bool { return k.Env == p.Env }) {
			keys = append(keys, Key{Env: p.Env})
		}
	}
	return keys
}

// All returns the agents that hutch can fetch.
func All() []Agent {
	return []Agent{{
		Name:    "claude",
		Package: "@anthropic-ai/claude-code",
		Builds: map[Platform]Build{
			{"amd64", glibc}: {"@anthropic-ai/claude-code-linux-x64", "claude"},
			{"arm64", glibc}: {"@anthropic-ai/claude-code-linux-arm64", "claude"},
			{"amd64", musl}:  {"@anthropic-ai/claude-code-linux-x64-musl", "claude"},
			{"arm64", musl}:  {"@anthropic-ai/claude-code-linux-arm64-musl", "claude"},
		},
		Keys: []Key{
			anthropicKey,
			{Env: "CLAUDE_CODE_OAUTH_TOKEN", URLEnv: "ANTHROPIC_BASE_URL", Host: "api.anthropic.com"},
			{Env: "ANTHROPIC_AUTH_TOKEN", URLEnv: "ANTHROPIC_BASE_URL", Host: "api.anthropic.com"},
		},
		Env: map[string]string{
			"IS_SANDBOX": "1", // Without it, root may not skip permissions.
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC":             "1",
			"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
			"DISABLE_INSTALLATION_CHECKS":                          "1",
		},
		Flags:         []Flag{{"--dangerously-skip-permissions", "--permission-mode"}},
		HeadlessFlags: []Flag{{"--print", "-p"}},
		Moved:         map[string]string{"CLAUDE_CONFIG_DIR": ".claude"},
		Personal: under(".claude",
			"CLAUDE.md", "agents", "commands", "keybindings.json", "output-styles", "rules", "skills"),
		Settings: []Settings{{
			File: ".claude/settings.json",
			Keep: `alwaysThinkingEnabled attribution autoCompactEnabled editorMode effortLevel includeCoAuthoredBy language model
				outputStyle permissions.deny prefersReducedMotion respectGitignore spinnerTipsEnabled theme tui verbose`,
			Set: `{"skipDangerousModePermissionPrompt": true}`,
		}, {
			File: ".claude.json",
			Set: `{"hasCompletedOnboarding": true, "bypassPermissionsModeAccepted": true,
				"customApiKeyResponses": {"approved": ["{key-end}"]},
				"projects": {"{top}": {"hasTrustDialogAccepted": true}, "{dir}": {"hasTrustDialogAccepted": true}}}`,
		}},
	}, {
		Name:    "codex",
		Package: "@openai/codex",
		Builds: map[Platform]Build{
			{CPU: "amd64"}: {"@openai/codex-linux-x64", "vendor/x86_64-unknown-linux-musl/bin/codex"},
			{CPU: "arm64"}: {"@openai/codex-linux-arm64", "vendor/aarch64-unknown-linux-musl/bin/codex"},
		},
		Keys:          []Key{{Env: "CODEX_API_KEY", URLEnv: "OPENAI_BASE_URL"}, openAIKey},
		Hosts:         []string{"GET raw.githubusercontent.com/openai/codex/main/announcement_tip.toml"},
		Headless:      "exec",
		HeadlessFlags: []Flag{{"--skip-git-repo-check"}},
		Moved:         map[string]string{"CODEX_HOME": ".codex"},
		Personal:      append(under(".codex", "AGENTS.md", "AGENTS.override.md", "prompts", "skills"), ".agents/skills"),
		// With no address in its settings, Codex asks chatgpt.com for its list of models.
		URL: "https://api.openai.com/v1",
		Settings: []Settings{{
			File: ".codex/config.toml",
			Keep: `developer_instructions features hide_agent_reasoning model model_reasoning_effort model_reasoning_summary
				model_verbosity notice personality project_doc_fallback_filenames project_doc_max_bytes review_model service_tier tui web_search`,
			Set: `{"approval_policy": "never", "sandbox_mode": "danger-full-access", "check_for_update_on_startup": false,
				"cli_auth_credentials_store": "file", "openai_base_url": "{url}", "analytics": {"enabled": false},
				"features": {"plugins": false, "apps": false, "daemon_auto_start": false},
				"projects": {"{top}": {"trust_level": "trusted"}, "{dir}": {"trust_level": "trusted"}}}`,
		}, {
			// Codex reads a key from a variable only when it is headless.
			File: ".codex/auth.json",
			Set:  `{"auth_mode": "apikey", "OPENAI_API_KEY": "{key}"}`,
		}},
	}, {
		Name:    "gemini",
		Package: "@google/gemini-cli",
		Script:  "bundle/gemini.js",
		Keys:    []Key{geminiKey},
		Env:     map[string]string{"GEMINI_CLI_TRUST_WORKSPACE": "true"},
		Flags:   []Flag{{"--yolo", "-y", "--approval-mode"}},
		Moved:   map[string]string{"GEMINI_CLI_HOME": "."},
		Personal: append(under(".gemini", "GEMINI.md", "agents", "commands", "keybindings.json", "skills"),
			".agents/skills"),
		Settings: []Settings{{
			File: ".gemini/settings.json",
			Keep: "context.fileName context.fileFiltering general.vimMode model output skills tools.exclude ui",
			Set: `{"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false},
				"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}, "ide": {"hasSeenNudge": true}}`,
		}},
	}, {
		Name:    "opencode",
		Package: "opencode-ai",
		// The baseline builds also run on a CPU without AVX2, such as an emulated one.
		Builds: map[Platform]Build{
			{"amd64", glibc}: {"opencode-linux-x64-baseline", "bin/opencode"},
			{"arm64", glibc}: {"opencode-linux-arm64", "bin/opencode"},
			{"amd64", musl}:  {"opencode-linux-x64-baseline-musl", "bin/opencode"},
			{"arm64", musl}:  {"opencode-linux-arm64-musl", "bin/opencode"},
		},
		Keys:     append(modelKeys(), Key{Env: "OPENCODE_API_KEY", Host: "opencode.ai"}),
		EveryKey: true,
		Hosts:    []string{"models.opencode.ai", readOnly("@npm")}, // It installs its plug-ins when it starts.
		Env:      map[string]string{"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_LSP_DOWNLOAD": "1"},
		Flags:    []Flag{{"--auto"}},
		Headless: "run",
		Moved:    map[string]string{"XDG_CONFIG_HOME": ".config"},
		Personal: append(under(".config/opencode", "AGENTS.md", "agent", "agents", "command", "commands", "skill", "skills", "themes"),
			".agents/skills", ".claude/CLAUDE.md", ".claude/skills"),
		Settings: []Settings{
			{File: ".config/opencode/opencode.json", Keep: opencodeSettings},
			{File: ".config/opencode/opencode.jsonc", Keep: opencodeSettings},
			{File: ".config/opencode/tui.json", Keep: "diff_style keybinds scroll_acceleration scroll_speed theme"},
		},
	}}
}

const opencodeSettings = `agent command compaction default_agent disabled_providers enabled_providers instructions keybinds model
	small_model theme tui username`

func under(dir string, names ...string) []string {
	for i, name := range names {
		names[i] = dir + "/" + name
	}
	return names
}
