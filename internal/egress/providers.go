package egress

import (
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// A Provider is a service whose hosts and headers are built in.
type Provider struct {
	Name    string   `json:"name"`
	Env     string   `json:"env"`
	Aliases []string `json:"aliases,omitempty"`
	Hosts   []string `json:"hosts"`
	Headers []string `json:"headers"`
}

// Variables returns the provider's variable and then its aliases.
func (p Provider) Variables() []string { return append([]string{p.Env}, p.Aliases...) }

// Providers returns the built-in providers.
func Providers() []Provider {
	row := func(name, variables, hosts, headers string) Provider {
		names := strings.Fields(variables)
		return Provider{name, names[0], names[1:], strings.Fields(hosts), strings.Fields(headers)}
	}
	return []Provider{
		row("Anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com", "X-Api-Key Authorization"),
		row("Azure OpenAI", "AZURE_OPENAI_API_KEY", "*.openai.azure.com *.cognitiveservices.azure.com *.services.ai.azure.com", "Api-Key Authorization"),
		row("Codex", "CODEX_API_KEY", "api.openai.com", "Authorization"),
		row("DeepSeek", "DEEPSEEK_API_KEY", "api.deepseek.com", "Authorization"),
		row("Gemini", "GEMINI_API_KEY GOOGLE_API_KEY", "generativelanguage.googleapis.com", "X-Goog-Api-Key Authorization"),
		row("GitHub", "GITHUB_TOKEN GH_TOKEN", "github.com api.github.com uploads.github.com codeload.github.com raw.githubusercontent.com", "Authorization"),
		row("Groq", "GROQ_API_KEY", "api.groq.com", "Authorization"),
		row("Mistral", "MISTRAL_API_KEY", "api.mistral.ai", "Authorization"),
		row("Nous", "NOUS_API_KEY", "inference.nousresearch.com inference-api.nousresearch.com", "Authorization"),
		row("OpenAI", "OPENAI_API_KEY", "api.openai.com", "Authorization"),
		row("OpenRouter", "OPENROUTER_API_KEY", "openrouter.ai *.openrouter.ai", "Authorization"),
		row("Together", "TOGETHER_API_KEY", "api.together.ai api.together.xyz", "Authorization"),
		row("xAI", "XAI_API_KEY", "api.x.ai", "Authorization"),
	}
}

// Presets returns the entries of each preset, by its name with the "@".
func Presets() map[string][]string { return policy.Presets() }

// Discover returns the variables of the providers that have a key in getenv,
// and the credentials there that cannot be swapped, because they sign requests
// and are not sent in them.
func Discover(getenv func(string) string) (found, unsupported []string) {
	set := func(name string) bool { return strings.TrimSpace(getenv(name)) != "" }
	for _, p := range Providers() {
		if slices.ContainsFunc(p.Variables(), set) {
			found = append(found, p.Env)
		}
	}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS"} {
		if set(name) {
			unsupported = append(unsupported, name)
		}
	}
	return found, unsupported
}

func findProvider(providers []Provider, env string) (Provider, bool) {
	for _, p := range providers {
		if p.Env == env || slices.Contains(p.Aliases, env) {
			return p, true
		}
	}
	return Provider{Env: env, Headers: []string{"Authorization"}}, false
}
