package egress

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

func narrowRules(r *rig) {
	r.rules.Allow = append(r.rules.Allow, "GET HEAD narrow.test/acme/**", "GET narrow.test:8443")
	r.rules.Deny = []string{"open.test/admin/**", "denied.test"}
}

func TestNarrowRulesHoldForEachRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "served ", r.RequestURI, r.Header.Get("X-Original-Url"))
	}, narrowRules)
	for _, h2 := range []bool{false, true} {
		c := r.client(h2)
		for _, scheme := range []string{"http://", "https://"} {
			for _, test := range []struct {
				place   string
				headers []string
				want    string
			}{
				{"narrow.test/acme/@a%2fb?q=1", nil, "served /acme/@a%2fb?q=1"},
				{"narrow.test/evil", nil, "hutch egress allow -n first 'GET narrow.test/evil'"},
				{"NARROW.test/acme/%2e%2e/evil", nil, `has a "." or ".." segment`},
				{"narrow.test/acme/a", []string{"X-HTTP-Method-Override", "DELETE"}, "'DELETE narrow.test/acme/a'"},
				{"narrow.test/acme/a?_method=put", nil, "'PUT narrow.test/acme/a'"},
				{"open.test/Admin//users", nil, "denied by the rule open.test/admin/**"},
				{"open.test/a", []string{"X-Original-URL", "/admin"}, "served /a"},
			} {
				_, body := r.get(c, scheme+test.place, test.headers...)
				contains(t, body, test.want)
				lacks(t, body, "/a/admin")
			}
		}
	}
}

func TestNoTunnelOrUpgradePassesARuleBy(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "upgrade:", r.Header.Get("Upgrade")) }, narrowRules)
	upgrade := func(protocol string) string {
		conn := tls.Client(r.connect("narrow.test", 443), r.trust("narrow.test"))
		_, body := r.raw(conn, "GET /acme/a HTTP/1.1\r\nHost: narrow.test\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n")
		return body
	}
	contains(t, upgrade("websocket"), "not for this method and path")
	equal(t, "h2c", upgrade("h2c"), "upgrade:")

	r.take(&r.dialled)
	conn := r.connect("narrow.test", 8443)
	io.WriteString(conn, "SSH-2.0-client\r\n")
	io.Copy(io.Discard, conn)
	contains(t, r.take(&r.refusals), "only HTTP and HTTPS may go there")
	equal(t, "connections made", len(r.take(&r.dialled)), 0)
}

func TestANewDenyRuleEndsAnOpenTunnel(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	conn := tls.Client(r.connect("open.test", 443), r.trust("open.test"))
	_, body := r.raw(conn, "GET / HTTP/1.1\r\nHost: open.test\r\n\r\n")
	equal(t, "before the rule", body, "hello from open.test")
	must(Deny(r.dir, &r.sandbox, "POST open.test"))
	if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Error("the tunnel is still open")
	}
}

func TestDenyWinsOverASecretAndFailsClosed(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	c := r.client(false)
	must(Deny(r.dir, nil, "api.test"))
	_, body := r.get(c, "http://api.test")
	contains(t, body, "denied by the rule api.test")
	lacks(t, body, "hutch egress allow")

	must(0, os.WriteFile(deniedPath(r.dir, nil), nil, 0o600))
	_, body = r.get(c, "http://open.test")
	contains(t, body, "the saved deny rules cannot be read")
	r.rules.Lenient = true
	_, _, err := Prepare(r.dir, r.sandbox, r.rules, lookUpIn(r.env))
	contains(t, err, "mend or delete")
}

func TestASecretsHostCanBeNarrowed(t *testing.T) {
	t.Parallel()
	r := newRig(t, witness, func(r *rig) { r.rules.Secrets[0].Hosts = []string{"GET api.test/acme/**"} })
	c := r.client(true)
	send := func(path string) string {
		_, body := r.get(c, "https://api.test"+path, "X-Api-Key", r.token)
		return body
	}
	equal(t, "inside the rule", send("/acme/a"), "[X-Api-Key]")
	contains(t, send("/evil"), "not for this method and path")
	must(Allow(r.dir, nil, "api.test"))
	for _, path := range []string{"/evil", "/acme/../evil"} {
		equal(t, "where the key is in an allowed request for "+path, send(path), "[]")
		contains(t, r.take(&r.refusals), "outside the secret's own rules")
	}
}

func TestASecretThatVoidsANarrowRuleDrawsANotice(t *testing.T) {
	t.Parallel()
	c := newCaller(t)
	c.env["GITHUB_TOKEN"] = realKey
	notices := func(allow string, hosts ...string) string {
		c.rules = Rules{Allow: strings.Fields(allow), Secrets: []Secret{{Env: "GITHUB_TOKEN", Hosts: hosts}}}
		_, notices, err := c.prepare()
		return strings.Join(must(notices, err), "\n")
	}
	contains(t, notices("@github:read"), "@github:read", "GITHUB_TOKEN", "github.com")
	equal(t, "with the secret narrowed too", notices("@github:read", "@github:read"), "")
	equal(t, "with other hosts", notices("@github @npm:read"), "")
	must(Allow(c.dir, nil, "GET api.github.com/repos/**"))
	contains(t, notices(""), "GET api.github.com/repos/**")
}

// A release that does not know deny rules or commands must refuse the sandbox, and not allow more.
func TestAnOlderHutchCannotReadNewRulesInPart(t *testing.T) {
	t.Parallel()
	for _, rules := range []Rules{{Allow: []string{"*"}, Deny: []string{"a.test"}}, {Secrets: []Secret{{Env: "GH_TOKEN", Command: []string{"gh"}}}}} {
		stored := must(json.Marshal(rules))
		var older struct{ Allow []string }
		var current Rules
		must(0, json.Unmarshal(stored, &older))
		must(0, json.Unmarshal(stored, &current))
		contains(t, Rules{Allow: older.Allow}.Check(), "need-a-newer-hutch")
		equal(t, "the rules", fmt.Sprint(current), fmt.Sprint(rules))
	}
}
