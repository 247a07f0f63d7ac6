package hostenv

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

func load(t *testing.T, text string) (*Env, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), ".env")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestValues(t *testing.T) {
	for text, want := range map[string]string{
		"V=\u00a0pasted\u00a0":         "pasted",
		"V=plain":                      "plain",
		"  export \t V = spaced  ":     "spaced",
		"\uFEFFV=windows\r\n":          "windows",
		"A=1\n\uFEFFV=joined":          "joined",
		"V=pa$SWORD${X}`id`":           "pa$SWORD${X}`id`",
		`V="pa$SWORD"`:                 "pa$SWORD",
		"V=a#b # comment":              "a#b",
		"V=#b":                         "#b",
		"V= # comment":                 "",
		"V=a=b==":                      "a=b==",
		"V=it's":                       "it's",
		`V=C:\new`:                     `C:\new`,
		`V='a\n "b" # c' # d`:          `a\n "b" # c`,
		`V="a\n\"b\" \\ \d"`:           "a\n\"b\" \\ \\d",
		"V=\"one\r\nW=two\"\r\n":       "one\nW=two",
		"V=first\nV=last":              "last",
		"# V=no\n\nexport V\na.b-c=1":  "",
		"export=1\nexport =2\nV=after": "after",
	} {
		e, err := load(t, text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := e.Get("V"); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestErrorsGiveOnlyTheLine(t *testing.T) {
	for _, bad := range []string{"hunter2 hunter2", `V="hunter2`, `V='a'hunter2`, "=hunter2", "V: hunter2", "1hunter2=x"} {
		_, err := load(t, "A='1\n2'\n"+bad+"\nB=hunter2\n")
		if err == nil || !strings.Contains(err.Error(), ".env:3: ") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestMissingFile(t *testing.T) {
	t.Setenv("V", "process")
	for _, path := range []string{"", filepath.Join(t.TempDir(), "no", ".env")} {
		if e, err := Load(path); err != nil || e.Get("V") != "process" {
			t.Errorf("%q: %v", path, err)
		}
	}
}

func TestForward(t *testing.T) {
	e, err := load(t, "T_BOTH=file\nT_EMPTY=file\nT_FILE=file\nT_TOKEN=a\nT_db_password=b\nT_KEYBOARD=us\nT_A.B=1\n"+
		"OPENAI_API_KEY=c\nGH_TOKEN=d\nMY_TOKEN=e\nopenai_base_url=f\n")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("T_BOTH", "process")
	t.Setenv("T_EMPTY", "")
	t.Setenv("OPENAI_API_KEY", "")
	set, unset := e.Forward(
		[]string{"OPENAI_API_KEY", "T_GONE"},
		[]string{"T_*", "openai_*", "GH_TOKEN", "XAI_API_KEY", "MY_TOKEN", "T_GONE", "T_ABSENT", "PAT?"})
	want := map[string]string{"T_BOTH": "process", "T_EMPTY": "file", "T_FILE": "file", "T_KEYBOARD": "us", "OPENAI_API_KEY": "c", "MY_TOKEN": "e"}
	if !maps.Equal(set, want) || !slices.Equal(unset, []string{"T_ABSENT", "T_GONE"}) {
		t.Errorf("got %v and %v", set, unset)
	}
}

func TestSecret(t *testing.T) {
	secrets := strings.Fields("HUTCH_API_KEY anthropic_token AUXILIARY_VISION_API_KEY AUXILIARY_X_BASE_URL GATEWAY_RELAY_X_SECRET " +
		"SLACK_BOT_TOKEN HF_TOKEN Sudo_Password Z_AI_API_KEY GOOGLE_APPLICATION_CREDENTIALS")
	for _, p := range egress.Providers() {
		if p.Env != "CODEX_API_KEY" { // A release let passthrough_env name it.
			secrets = append(secrets, p.Variables()...)
		}
	}
	for _, name := range secrets {
		if !Secret(name) {
			t.Errorf("%s is not a secret", name)
		}
	}
	for _, name := range []string{"", "_", "LC_ALL", "NPM_TOKEN", "AWS_SECRET_ACCESS_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "HF_HOME", "NVIDIA_VISIBLE_DEVICES", "EMAIL"} {
		if Secret(name) {
			t.Errorf("%s is a secret", name)
		}
	}
}

func TestCheck(t *testing.T) {
	if err := Check([]string{"_a1"}, []string{"LC_*", "*", "A?"}); err != nil {
		t.Error(err)
	}
	for _, name := range []string{"", "1A", "A B", "A=hunter2", "A=hunter2*", "[A]"} {
		for _, err := range []error{Check([]string{name}, nil), Check(nil, []string{name})} {
			if err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
	if err := Check([]string{"LC_*"}, nil); err == nil || !strings.Contains(err.Error(), "passthrough_env") {
		t.Errorf("a pattern to forward: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("export A=\"b\\\"\nc\" # d\nE='f'\nG=h #i\n")
	fixed := regexp.MustCompile(`^\d+: (expected NAME=value|a quote is never closed|text follows the closing quote; put the whole value in one pair of quotes)$`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := parse(text); err != nil && !fixed.MatchString(err.Error()) {
			t.Errorf("the error varies with the text: %v", err)
		}
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)
		if vars, err := parse(`V="` + quoted + `"`); err != nil || len(vars) != 1 || vars["V"] != text {
			t.Errorf("in quotes: %q, %v", vars, err)
		}
	})
}
