package egress

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A caller is the arguments of Prepare.
type caller struct {
	dir     string
	sandbox Sandbox
	rules   Rules
	env     map[string]string
}

func newCaller(t testing.TB) *caller {
	return &caller{
		dir: filepath.Join(t.TempDir(), "egress"), sandbox: Sandbox{"one", "first"},
		rules: Rules{Allow: []string{"@pypi"}, Secrets: []Secret{{Env: "GEMINI_API_KEY"}}},
		env:   map[string]string{"GOOGLE_API_KEY": realKey + "\r\n", "HTTPS_PROXY": "me:hunter2@company.test:3128"},
	}
}

func (c *caller) prepare() (*Grant, []string, error) {
	return Prepare(c.dir, c.sandbox, c.rules, lookUpIn(c.env))
}

func (c *caller) grant() *Grant {
	g, _, err := c.prepare()
	return must(g, err)
}

func TestTokens(t *testing.T) {
	t.Parallel()
	c := newCaller(t)
	grants := make([]*Grant, 8)
	var all sync.WaitGroup
	for i := range grants {
		all.Go(func() { grants[i] = c.grant() })
	}
	all.Wait()
	for _, g := range grants {
		equal(t, "first uses agree", g.Equal(grants[0]), true)
	}
	tokens := grants[0].Tokens()
	token := tokens["GEMINI_API_KEY"]
	equal(t, "tokens", fmt.Sprint(tokens), fmt.Sprintf("map[GEMINI_API_KEY:%s GOOGLE_API_KEY:%[1]s]", token))
	equal(t, "form", hideTokens(token), "sk-hutch-gemini-REDACTED")
	filepath.WalkDir(c.dir, func(path string, d fs.DirEntry, _ error) error {
		equal(t, path+" mode for others", must(d.Info()).Mode()&0o077, 0)
		b, _ := os.ReadFile(path)
		lacks(t, string(b), realKey, "hunter2")
		return nil
	})

	c.env["GEMINI_API_KEY"] = "sk-a-new-key"
	equal(t, "equal after a new key", c.grant().Equal(grants[0]), false)
	equal(t, "token after a new key", c.grant().Tokens()["GOOGLE_API_KEY"], token)
	other := *c
	other.sandbox.ID = "two"
	theirs := other.grant().Tokens()["GEMINI_API_KEY"]
	lacks(t, theirs, token)
	equal(t, "rotated", must(Rotate(c.dir, &c.sandbox)), 1)
	lacks(t, c.grant().Tokens(), token)
	contains(t, other.grant().Tokens(), theirs)
	must(0, Forget(c.dir, other.sandbox))
	equal(t, "rotated after Forget", must(Rotate(c.dir, nil)), 1)
	contains(t, Forget(c.dir, Sandbox{ID: ".."}), "cannot be")
}

func TestGrantTravelsButDoesNotPrint(t *testing.T) {
	t.Parallel()
	g := newCaller(t).grant()
	var copied *Grant
	must(0, json.Unmarshal(must(json.Marshal(g)), &copied))
	equal(t, "equal after JSON", copied.Equal(g), true)
	equal(t, "equal to nil", g.Equal(nil), false)
	_, err := NewProxy(&Grant{})
	contains(t, err, "empty")

	var out bytes.Buffer
	for _, v := range []any{g, *g, struct{ g Grant }{*g}, []*Grant{g}} {
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q", v)
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "a", g, "b", *g)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "a", g, "b", *g)
	lacks(t, out.String(), realKey, "hunter2")
}

func TestFaultsRefuseOrWarn(t *testing.T) {
	t.Parallel()
	damage := func(path string) { must(0, os.WriteFile(path, []byte("{"), 0o600)) }
	newCA := func(c *caller) { must(0, ReplaceCA(c.dir)) }
	newTokens := func(c *caller) { must(Rotate(c.dir, nil)) }
	setKey := func(c *caller) { c.env["GOOGLE_API_KEY"] = realKey }
	for name, tt := range map[string]struct {
		harm, mend func(*caller)
		remedy     string
	}{
		"CA lost":        {func(c *caller) { os.Remove(CAPath(c.dir)); os.Remove(caKeyPath(c.dir)) }, newCA, "hutch egress rotate --ca"},
		"CA damaged":     {func(c *caller) { damage(CAPath(c.dir)) }, newCA, "hutch egress rotate --ca"},
		"CA key damaged": {func(c *caller) { damage(caKeyPath(c.dir)) }, newCA, "hutch egress rotate --ca"},
		"tokens lost":    {func(c *caller) { os.Remove(tokensPath(c.dir, "one")) }, newTokens, "hutch egress rotate`"},
		"tokens damaged": {func(c *caller) { damage(tokensPath(c.dir, "one")) }, newTokens, "hutch egress rotate`"},
		"no value":       {func(c *caller) { c.env["GOOGLE_API_KEY"] = " " }, setKey, "GEMINI_API_KEY has no value"},
		"two lines":      {func(c *caller) { c.env["GOOGLE_API_KEY"] = realKey + "\nx" }, setKey, "one line"},
	} {
		c := newCaller(t)
		c.grant()
		tt.harm(c)
		_, _, err := c.prepare()
		contains(t, err, tt.remedy)
		lacks(t, err, realKey)

		c.rules.Lenient = true
		g, notices, err := c.prepare()
		contains(t, notices, tt.remedy)
		equal(t, name+": tokens", len(must(g, err).Tokens()), 0)
		must(NewProxy(g)).Close()

		tt.mend(c)
		c.rules.Lenient = false
		equal(t, name+": tokens when mended", len(c.grant().Tokens()), 2)
	}
}

func TestBadRules(t *testing.T) {
	t.Parallel()
	for want, rules := range map[string]Rules{
		"write only the host":    {Allow: []string{"https://me:hunter2@a.test/"}},
		"the presets are":        {Allow: []string{"@nope"}},
		"egress.allow_private":   {AllowPrivate: []string{"a.test"}},
		"with no port":           {Hosts: map[string]string{"a.test": "10.0.0.1:80"}},
		"two addresses":          {Hosts: map[string]string{"a.test": "10.0.0.1", "A.test": "10.0.0.2"}},
		"not its value":          {Secrets: []Secret{{Env: "sk-hunter2"}}},
		"add the hosts":          {Secrets: []Secret{{Env: "ACME"}}},
		"to anyone":              {Secrets: []Secret{{Env: "ACME", Hosts: []string{"*"}}}},
		"cannot carry a key":     {Secrets: []Secret{{Env: "GH_TOKEN", Headers: []string{"Authorization: hunter2"}}}},
		"proxy's own":            {Secrets: []Secret{{Env: "https_proxy", Hosts: []string{"a.test"}}}},
		"no such file":           {UpstreamCA: filepath.Join(t.TempDir(), "absent")},
		"holds no certificate t": {UpstreamCA: "grant_test.go"},
	} {
		c := newCaller(t)
		c.rules, c.rules.Lenient = rules, true
		_, _, err := c.prepare()
		contains(t, err, want)
		lacks(t, err, "hunter2")
	}
	c := newCaller(t)
	c.env["HTTPS_PROXY"] = "ftp://me:hunter2@company.test"
	_, _, err := c.prepare()
	contains(t, err, "HTTPS_PROXY")
	lacks(t, err, "hunter2")
}

func TestTrustHoldsOnlyCertificates(t *testing.T) {
	t.Parallel()
	c, company := newCaller(t), t.TempDir()
	ca := must(ensureCA(company))
	c.rules.UpstreamCA = filepath.Join(company, "roots")
	both := "\ufeff" + strings.ReplaceAll(string(ca.pem)+string(must(os.ReadFile(caKeyPath(company)))), "\n", "\r\n")
	utf16 := "\xff\xfe" + strings.Join(strings.Split(string(ca.pem), ""), "\x00") + "\x00"
	for _, content := range []string{both, utf16, string(ca.pair.Leaf.Raw)} {
		must(0, os.WriteFile(c.rules.UpstreamCA, []byte(content), 0o600))
		equal(t, "trust", string(c.grant().Trust()), string(must(os.ReadFile(CAPath(c.dir))))+string(ca.pem))
	}
	equal(t, "the host's roots", string(rootsFrom("", CAPath(company))), string(ca.pem))
	embedded := rootsFrom()
	equal(t, "embedded roots", bytes.Count(embedded, []byte("BEGIN")) > 50 && x509.NewCertPool().AppendCertsFromPEM(embedded), true)
}

func TestLeavesAreBounded(t *testing.T) {
	t.Parallel()
	ca := must(ensureCA(t.TempDir()))
	equal(t, "cached", must(ca.leaf("a.test")), must(ca.leaf("a.test")))
	for i := range maxLeaves + 1 {
		must(ca.leaf(fmt.Sprint("host", i)))
	}
	equal(t, "within the limit", len(ca.leaves) <= maxLeaves, true)
}

func TestSavedRules(t *testing.T) {
	t.Parallel()
	c := newCaller(t)
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() { must(Allow(c.dir, nil, fmt.Sprint("host", i))) })
	}
	all.Wait()
	equal(t, "entries", len(must(LoadSaved(c.dir, nil)).Allow), 8)
	equal(t, "added", fmt.Sprint(must(Allow(c.dir, nil, "HOST1.", "@NPM", "bücher.test"))), "[@npm xn--bcher-kva.test]")
	_, err := Allow(c.dir, nil, "fine.test", "not fine")
	contains(t, err, "not fine")
	lacks(t, must(LoadSaved(c.dir, nil)), "fine.test")

	c.env["GH_TOKEN"], c.env["AWS_SECRET_ACCESS_KEY"] = "a-github-token", "x"
	found, unsupported := Discover(lookUpIn(c.env))
	equal(t, "discovered", fmt.Sprint(found, unsupported), "[GEMINI_API_KEY GITHUB_TOKEN] [AWS_SECRET_ACCESS_KEY]")
	equal(t, "saved", len(must(SaveSecrets(c.dir, nil, found...))), 2)
	equal(t, "saved again", len(must(SaveSecrets(c.dir, nil, found...))), 0)
	equal(t, "secrets", len(c.grant().Secrets()), 2)

	p := must(NewProxy(c.grant()))
	defer p.Close()
	equal(t, "in force", p.view().knowsKey("github.com"), true)
	delete(c.env, "GH_TOKEN")
	_, notices, err := c.prepare()
	contains(t, must(notices, err), "GITHUB_TOKEN")
	equal(t, "dropped", fmt.Sprint(must(DropSecrets(c.dir, nil, "GH_TOKEN"))), "[GITHUB_TOKEN]")
	equal(t, "in force once dropped", p.view().knowsKey("github.com"), false)

	for content, want := range map[string]string{`{"version": 3}`: "upgrade", `{"version": 1, "allow": 3}`: "mend or delete"} {
		must(0, os.WriteFile(savedPath(c.dir, nil), []byte(content), 0o600))
		_, _, err = c.prepare()
		contains(t, err, want)
		_, err = Allow(c.dir, nil, "a.test")
		contains(t, err, want)
	}
}

func TestProvidersAreValid(t *testing.T) {
	for _, p := range Providers() {
		equal(t, p.Name, Rules{Secrets: []Secret{{Env: p.Env}}}.Check(), nil)
		equal(t, p.Name+" headers", fmt.Sprint(must(Secret{Env: p.Env, Headers: p.Headers}.complete(Providers())).Headers), fmt.Sprint(p.Headers))
	}
}

func TestEnv(t *testing.T) {
	env := Env("127.0.0.1:3128", "/roots.pem", "")
	contains(t, env, " HTTP_PROXY:http://127.0.0.1:3128", "https_proxy:http://127.0.0.1:3128", "no_proxy:127.0.0.1,localhost,::1",
		"HUTCH_EGRESS_PROXY:1", "REQUESTS_CA_BUNDLE:/roots.pem", "NODE_EXTRA_CA_CERTS:/roots.pem", "NODE_OPTIONS:--use-openssl-ca ")
	for user, want := range map[string]string{
		`--use-bundled-ca -r "a  b"`: `-r "a  b" --use-openssl-ca`,
		"--use-openssl-ca -x":        "--use-openssl-ca -x",
	} {
		equal(t, user, Env("", "", user)["NODE_OPTIONS"], want)
	}
}

func TestScreen(t *testing.T) {
	t.Parallel()
	c := newCaller(t)
	c.env["GEMINI_API_KEY"] = "the-first-of-two"
	bad := map[string]string{
		"google_api_key": "x", "All_Proxy": "x", "A": "Bearer " + realKey, "B": "the-first-of-two",
		"C": "https://me:" + url.QueryEscape(realKey) + "@a.test", "D": basicAuth("me:" + realKey), realKey: "x",
	}
	maps.Copy(bad, Env("proxy", "roots", ""))
	delete(bad, "NODE_OPTIONS")
	g := c.grant()
	for name, value := range bad {
		_, err := g.Screen("forward_env", map[string]string{name: value, "FINE": "x"})
		contains(t, err, "forward_env", "remove")
		lacks(t, err, realKey, "the-first-of-two")
	}
	equal(t, "notices", len(must(g.Screen("env", map[string]string{"NODE_OPTIONS": "-x", "EMPTY": "", "T": g.Tokens()["GOOGLE_API_KEY"]}))), 0)
	c.rules.Lenient = true
	equal(t, "lenient notices", len(slices.Compact(must(c.grant().Screen("env", bad)))), len(bad))
}
