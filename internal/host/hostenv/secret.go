package hostenv

import (
	"slices"
	"strings"
)

// Secret reports whether name, in any letter case, is known to hold a key or
// a private setting of a model provider, an agent's tool or a messaging
// service. The list covers Hermes Agent's. Like that one, it leaves out the
// general AWS credentials and CLAUDE_CODE_OAUTH_TOKEN, which people pass to
// their tools on purpose.
func Secret(name string) bool {
	name = strings.ToUpper(name)
	if listed(secretNames, name) {
		return true
	}
	for i := range len(name) {
		if name[i] != '_' {
			continue
		}
		owner, rest := name[:i], name[i+1:]
		if listed(services, owner) || listed(providers, owner) && endsIn(rest, providerSuffixes) {
			return true
		}
	}
	return false
}

// looksSecret guesses from the words of a name.
func looksSecret(name string) bool {
	name = strings.ToUpper(name)
	holds := func(part string) bool { return strings.Contains(name, part) }
	return slices.ContainsFunc([]string{"PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "CREDENTIAL", "APIKEY"}, holds) ||
		strings.HasSuffix(name, "TOKEN") ||
		slices.ContainsFunc(strings.Split(name, "_"), func(word string) bool {
			return listed(" TOKEN KEY KEYS PASS PWD PAT AUTH DSN ", word)
		})
}

// listed reports whether word is in a list that has a space around each word.
func listed(list, word string) bool {
	return word != "" && !strings.Contains(word, " ") && strings.Contains(list, " "+word+" ")
}

// endsIn reports whether name's last words are one of the listed suffixes.
func endsIn(name, suffixes string) bool {
	for more := true; more; _, name, more = strings.Cut(name, "_") {
		if listed(suffixes, name) {
			return true
		}
	}
	return false
}

// Every variable that starts with a service's name and "_" is private.
const services = " A2A API_SERVER BLUEBUBBLES BUZZ DINGTALK DISCORD FEISHU FIRECRAWL GATEWAY_RELAY GITHUB_APP" +
	" GOOGLE_CHAT HERMES_DASHBOARD HERMES_LANGFUSE HERMES_SIMPLEX IRC MATRIX MATTERMOST MODAL_TOKEN MSGRAPH" +
	" NTFY PHOTON QQ QQBOT SIGNAL SIMPLEX SLACK TEAMS TELEGRAM TOOL_GATEWAY TWILIO WECOM WHATSAPP "

// A provider's variables are private if they end in one of providerSuffixes.
const providers = " AI_GATEWAY ALIBABA ANTHROPIC ARCEE ARCEEAI AUXILIARY AZURE_FOUNDRY AZURE_OPENAI BEDROCK" +
	" BRAVE_SEARCH BROWSERBASE BROWSER_USE BRV CAMOFOX COHERE COPILOT DASHSCOPE DAYTONA DEEPINFRA DEEPSEEK" +
	" ELEVENLABS EXA FAL FIREWORKS GEMINI GLM GMI GROQ HASS HELICONE HF HINDSIGHT HONCHO KILOCODE KIMI KREA" +
	" LM MEM0 MINIMAX MISTRAL NOUS NOVITA NVIDIA OLLAMA OPENAI OPENCODE OPENROUTER OPENVIKING PARALLEL" +
	" PERPLEXITY PORCUPINE QWEN RETAINDB STEPFUN SUPERMEMORY TAVILY TOGETHER TOKENHUB UPSTAGE VERCEL" +
	" VOICE_TOOLS XAI XIAOMI ZAI Z_AI "

const providerSuffixes = " KEY TOKEN SECRET BASE_URL API_URL API_BASE "

const secretNames = " AGENT_BROWSER_ENGINE AWS_BEARER_TOKEN_BEDROCK BROWSERBASE_PROJECT_ID CAMOFOX_URL" +
	" EMAIL_ADDRESS EMAIL_ALLOWED_USERS EMAIL_HOME_ADDRESS EMAIL_HOME_ADDRESS_NAME EMAIL_IMAP_HOST" +
	" EMAIL_PASSWORD EMAIL_SMTP_HOST EMAIL_SMTP_PORT GATEWAY_ALLOWED_USERS GATEWAY_ALLOW_ALL_USERS" +
	" GATEWAY_PROXY_KEY GATEWAY_PROXY_URL GH_TOKEN GITHUB_TOKEN GOOGLE_API_KEY GOOGLE_APPLICATION_CREDENTIALS" +
	" HASS_URL HERMES_ANON_API_SECRET HERMES_MEET_REALTIME_KEY HUTCH_API_KEY HUTCH_EGRESS_SEED LINE_ALLOWED_GROUPS" +
	" LINE_ALLOWED_ROOMS LINE_ALLOWED_USERS LINE_ALLOW_ALL_USERS LINE_CHANNEL_ACCESS_TOKEN LINE_CHANNEL_SECRET" +
	" LINE_HOME_CHANNEL LINE_HOST LINE_PORT LINE_PUBLIC_URL LINE_SLOW_RESPONSE_THRESHOLD LLM_MODEL" +
	" OPENAI_ORGANIZATION OPENAI_ORG_ID OPENVIKING_ENDPOINT SEARXNG_URL SMS_ALLOWED_USERS SMS_HOME_CHANNEL" +
	" SUDO_PASSWORD VERCEL_PROJECT_ID VERCEL_TEAM_ID VERTEX_CREDENTIALS_PATH WEBHOOK_ENABLED WEBHOOK_PORT" +
	" WEBHOOK_SECRET "
