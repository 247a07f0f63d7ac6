package agent

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

func find(t *testing.T, name string) Agent {
	t.Helper()
	a, err := Find(name)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// variables reads NAME=VALUE words.
func variables(text string) func(string) string {
	return func(name string) string {
		for entry := range strings.FieldsSeq(text) {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func tree(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestEveryDescriptionIsSound(t *testing.T) {
	for _, a := range All() {
		keys, _ := a.FindKeys(func(name string) string {
			return map[bool]string{true: "key"}[!strings.HasSuffix(name, "URL") && name != ""]
		}, nil)
		rules, err := a.Egress(hutch.Egress{}, append(keys, a.Keys...), []string{readOnly("@go")})
		checked := egress.Rules{Allow: rules.Allow}
		for _, s := range rules.Secrets {
			checked.Secrets = append(checked.Secrets, egress.Secret{Env: s.Env, Hosts: s.Hosts})
		}
		for preset := range registryFiles {
			checked.Allow = append(checked.Allow, readOnly(preset))
		}
		if err != nil || checked.Check() != nil {
			t.Errorf("%s: %v, %v", a.Name, err, checked.Check())
		}
		for _, s := range a.Settings {
			if s.Set != "" && !json.Valid([]byte(s.Set)) {
				t.Errorf("%s: what hutch sets is not JSON", s.File)
			}
		}
	}
}

func TestArguments(t *testing.T) {
	for _, c := range []struct {
		name, args string
		headless   bool
		want       string
	}{
		{"claude", "", false, "--dangerously-skip-permissions"},
		{"claude", "fix", true, "--dangerously-skip-permissions --print fix"},
		{"claude", "-p fix --permission-mode=plan", true, "-p fix --permission-mode=plan"},
		{"codex", "resume", false, "resume"},
		{"codex", "fix", true, "exec --skip-git-repo-check fix"},
		{"codex", "exec fix", true, "exec --skip-git-repo-check fix"},
		{"gemini", "--approval-mode plan", false, "--approval-mode plan"},
		{"opencode", "run fix", false, "run --auto fix"},
	} {
		if got := strings.Join(find(t, c.name).arguments(Run{Args: strings.Fields(c.args), Headless: c.headless}), " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestKeys(t *testing.T) {
	own := hutch.Egress{Secrets: []hutch.Secret{{Env: "XAI_API_KEY", Hosts: []string{"own.test"}}}}
	for _, c := range []struct {
		agent     Agent
		env, want string
	}{
		{find(t, "claude"), "OPENAI_API_KEY=k", "set ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or ANTHROPIC_AUTH_TOKEN in"},
		{find(t, "claude"), "ANTHROPIC_API_KEY=k CLAUDE_CODE_OAUTH_TOKEN=k", "[own.test] ANTHROPIC_API_KEY []."},
		{find(t, "claude"), "CLAUDE_CODE_OAUTH_TOKEN=k", "CLAUDE_CODE_OAUTH_TOKEN [api.anthropic.com]."},
		{find(t, "claude"), "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://gate.test:8443/a", "ANTHROPIC_API_KEY [gate.test:8443]."},
		{find(t, "claude"), "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://gate.test", "ANTHROPIC_BASE_URL must be an https address"},
		{find(t, "gemini"), "GOOGLE_API_KEY=k", "GEMINI_API_KEY []."},
		{find(t, "opencode"), "XAI_API_KEY=k GROQ_API_KEY=k GITHUB_TOKEN=k", "XAI_API_KEY [own.test] GROQ_API_KEY []."},
		{Other("aider"), "GITHUB_TOKEN=k", "XAI_API_KEY [own.test]."},
	} {
		keys, err := c.agent.FindKeys(variables(c.env), own.Secrets)
		var rules hutch.Egress
		if err == nil {
			rules, err = c.agent.Egress(own, keys, nil)
		}
		got := fmt.Sprint(err)
		for _, s := range rules.Secrets {
			got += fmt.Sprint(" ", s.Env, " ", s.Hosts)
		}
		if !strings.Contains(got+".", c.want) {
			t.Errorf("%s with %s: got %q, want %q in it", c.agent.Name, c.env, got, c.want)
		}
	}
}

func TestAKeyFromACommand(t *testing.T) {
	claude := find(t, "claude")
	own := hutch.Egress{Secrets: []hutch.Secret{{Env: "ANTHROPIC_API_KEY", Command: []string{"pass", "anthropic"}}}}
	keys, err := claude.FindKeys(variables("ANTHROPIC_BASE_URL=https://gate.test"), own.Secrets)
	if err != nil {
		t.Fatal(err)
	}
	rules, err := claude.Egress(own, keys, nil)
	if err != nil || len(rules.Secrets) != 1 || fmt.Sprint(rules.Secrets[0].Command, rules.Secrets[0].Hosts) != "[pass anthropic] [gate.test]" {
		t.Errorf("got %+v, %v; want the user's command, for the gateway alone", rules.Secrets, err)
	}
}

func TestAnImageThatCannotRunTheAgent(t *testing.T) {
	for name, want := range map[string]string{"gemini": "needs Node 20 or later", "claude": "with no C library"} {
		if err := find(t, name).Fetch(t.Context(), nil, Platform{CPU: "amd64"}, 18); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q in it", name, err, want)
		}
	}
}

func TestRegistries(t *testing.T) {
	dir := tree(t, map[string]string{
		"go.mod": "", "services/api/requirements-dev.txt": "", "node_modules/x/Cargo.toml": "", "a/b/c/d/Gemfile": "", "a/b/c/d/e/pom.xml": "",
	})
	for start, want := range map[string]string{"": "@go @pypi", "/a/b/c/d": "@go @maven @pypi @rubygems"} {
		if got := strings.Join(Registries(dir, dir+start), " "); strings.ReplaceAll(got, readOnly(""), "") != want {
			t.Errorf("from %q, got %s, want the read-only form of %s", start, got, want)
		}
	}
}

const hostSecret = "correct-horse-battery"

var someSecrets = findSecrets(Host{Environ: []string{"ACME_TOKEN="}, Getenv: variables("ACME_TOKEN=" + hostSecret)})

func TestTheUsersFilesComeWithoutSecrets(t *testing.T) {
	dir := tree(t, map[string]string{
		"skills/ship/SKILL.md": "Set $ACME_TOKEN, or a key such as sk-ant-your-key-goes-here.", "dotfiles/lint/SKILL.md": "",
		"skills/ship/.env": "", "skills/ship/credentials.json": "", "skills/ship/call.sh": "curl -u " + hostSecret,
		"skills/ship/notes.md": "ghp_" + strings.Repeat("a1", 18), "skills/ship/deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\nb3",
	})
	for link, target := range map[string]string{"lint": "../dotfiles/lint", "loop": ".", "broken": "nowhere"} {
		os.Symlink(target, dir+"/skills/"+link)
	}
	var notices, copied []string
	g, target := &gatherer{secrets: someSecrets, notify: func(s string) { notices = append(notices, s) }, room: maxPersonal}, t.TempDir()
	if err := g.gather(dir+"/skills", target, nil); err != nil {
		t.Fatal(err)
	}
	fs.WalkDir(os.DirFS(target), ".", func(name string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() {
			copied = append(copied, name)
		}
		return nil
	})
	if got := strings.Join(copied, " "); got != "lint/SKILL.md ship/SKILL.md" {
		t.Errorf("copied %s", got)
	}
	if all := strings.Join(notices, "\n"); len(notices) != 4 || strings.Contains(all, hostSecret) || !strings.Contains(all, "value of ACME_TOKEN") {
		t.Errorf("got the notices\n%s", all)
	}
}

func TestTheUsersSettingsComeWithoutSecrets(t *testing.T) {
	for _, c := range []struct {
		agent, text, want string
		notices           int
	}{
		{"claude", `{"model": "opus", // mine
			"env": {"A": "b"}, "apiKeyHelper": "pass", "hooks": {}, "permissions": {"deny": ["Bash(rm *)"], "defaultMode": "plan"},}`,
			`{"model":"opus","permissions":{"deny":["Bash(rm *)"]}}`, 0},
		{"claude", `{"model": "opus", "language": "` + hostSecret + `"}`, `{"model":"opus"}`, 1},
		{"claude", `{"model": ` + hostSecret, `{}`, 1},
		{"codex", "model = 'o'\n[mcp_servers.x.env]\nA = 'b'\n[tui]\nanimations = false", `{"model":"o","tui":{"animations":false}}`, 0},
		{"opencode", `{"theme": "t", "provider": {"p": {"options": {"apiKey": "k"}}}}`, `{"theme":"t"}`, 0},
	} {
		var notices []string
		file := tree(t, map[string]string{"file": c.text}) + "/file"
		got, _ := json.Marshal(find(t, c.agent).Settings[0].fromUser(file, someSecrets, func(s string) { notices = append(notices, s) }))
		if string(got) != c.want || len(notices) != c.notices || strings.Contains(fmt.Sprint(notices), hostSecret) {
			t.Errorf("%s: got %s with the notices %q, want %s", c.text, got, notices, c.want)
		}
	}
}

// A sandbox can write its own files of settings, which hutch reads and writes again.
func FuzzSettings(f *testing.F) {
	f.Add(`{"model": "opus", /* mine */ "projects": {"/w": [1e400]},}`)
	f.Add("model = 'o'\nprojects = 1\n[[tui.a]]\nwhen = 2026-01-01")
	f.Fuzz(func(t *testing.T, text string) {
		for _, s := range []Settings{{File: "a.json"}, {File: "a.toml"}} {
			settings, err := s.decode([]byte(text))
			if err != nil {
				continue
			}
			merge(settings, table{"projects": table{"/w": table{"trusted": true}}})
			encoded, err := s.encode(settings)
			if err != nil {
				t.Fatalf("%s cannot be written again: %v", s.File, err)
			}
			again, err := s.decode(encoded)
			if err != nil && len(text) < 1000 || err == nil && pick(again, []string{"projects", "/w", "trusted"}) == nil {
				t.Errorf("%s has lost hutch's setting: %v\n%s", s.File, err, encoded)
			}
		}
	})
}

func FuzzReadProbe(f *testing.F) {
	f.Add("x86_64\x00glibc\x00v22.1.0\x00/workspace/a\x00/workspace\x00/root\x00")
	f.Fuzz(func(t *testing.T, output string) {
		if in, ok := readProbe(output, []string{"HOME"}); ok && !strings.Contains(output, "\x00"+in.vars["HOME"]+"\x00") {
			t.Errorf("got %+v", in)
		}
	})
}

// What a user types becomes a name that hutch knows, and a key goes to one host or none.
func FuzzNameAndGateway(f *testing.F) {
	f.Add("claude@1.0.0", "https://gate.test:8443/v1")
	f.Add("claude", "https://*/")
	f.Fuzz(func(t *testing.T, name, address string) {
		if a, err := Find(name); err == nil && name != a.Name && name != a.Name+"@"+a.Version {
			t.Errorf("%q gave %s at %s", name, a.Name, a.Version)
		}
		hosts, err := Key{url: address}.hosts()
		if err == nil && address != "" && (len(hosts) != 1 || strings.ContainsAny(hosts[0], "*@/ ")) {
			t.Errorf("%q sends the key to %q", address, hosts)
		}
	})
}
