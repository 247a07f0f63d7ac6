package egress

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
)

func basicAuth(credentials string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestSwap(t *testing.T) {
	eachVersion(t, witness, func(t *testing.T, r *rig, c *http.Client, base string) {
		req := must(http.NewRequest("POST", base+"/"+r.token+"?key="+r.token, strings.NewReader(r.token)))
		req.Header = http.Header{"Authorization": {"Bearer " + r.token}, "X-Api-Key": {r.token}, "X-Other": {r.token, basicAuth(r.token)}}
		equal(t, "places", r.body(must(c.Do(req))), "[Authorization X-Api-Key query]")
		for _, credentials := range []string{"x-access-token:" + r.token, r.token + ":"} {
			_, body := r.get(c, base, "Authorization", basicAuth(credentials))
			equal(t, "places", body, "[basic]")
		}
	})
}

func TestNoSwapElsewhere(t *testing.T) {
	t.Parallel()
	r := newRig(t, witness, func(r *rig) {
		r.rules.Secrets = append(r.rules.Secrets, Secret{Env: "SECOND", Hosts: []string{"second.test"}})
		r.env["SECOND"] = "another-key-altogether"
	})
	neighbour, _, err := Prepare(r.dir, Sandbox{"two", "second"}, r.rules, lookUpIn(r.env))
	for url, token := range map[string]string{
		"http://api.test": r.token, "http://open.test": r.token, "https://open.test": r.token, "https://second.test": r.token,
		"https://api.test": must(neighbour, err).Tokens()["ACME_KEY"],
	} {
		_, body := r.get(r.client(true), url+"/?key="+token, "X-Api-Key", token, "Authorization", basicAuth("u:"+token))
		equal(t, url, body, "[]")
	}
}

func TestRunningProxyFollowsChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, witness)
	c := r.client(true)
	status := func() int { resp, _ := r.get(c, "http://new.test"); return resp.StatusCode }
	swapped := func(token string) bool {
		_, body := r.get(c, "https://api.test", "X-Api-Key", token)
		return body != "[]"
	}

	must(Allow(r.dir, &Sandbox{ID: "two"}, "new.test"))
	equal(t, "allowed for another", status(), 403)
	for _, sandbox := range []*Sandbox{nil, &r.sandbox} {
		must(Allow(r.dir, sandbox, "new.test"))
		equal(t, "allowed", status(), 200)
		must(Disallow(r.dir, sandbox, "NEW.test."))
		equal(t, "removed", status(), 403)
	}

	old := r.token
	equal(t, "token works", swapped(old), true)
	must(Rotate(r.dir, nil))
	r.prepare()
	equal(t, "old token works", swapped(old), false)
	equal(t, "new token works", swapped(r.token), true)

	must(0, ReplaceCA(r.dir))
	r.prepare()
	c = r.client(true)
	equal(t, "token works under the new CA", swapped(r.token), true)

	must(0, Forget(r.dir, r.sandbox))
	equal(t, "forgotten token works", swapped(r.token), false)
}

func TestUpdateKeepsConnections(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Header.Get("X-Api-Key") == "sk-the-next-key", " ", realKey)
	})
	conn, token := tls.Client(r.connect("api.test", 443), r.trust("api.test")), r.token
	request := "GET / HTTP/1.1\r\nHost: api.test\r\nX-Api-Key: " + token + "\r\n\r\n"
	_, body := r.raw(conn, request)
	equal(t, "before", body, "false "+token)
	r.env["ACME_KEY"] = "sk-the-next-key"
	r.update()
	_, body = r.raw(conn, request)
	equal(t, "after, with the old key still hidden", body, "true "+token)
	r.rules.Secrets = nil
	r.update()
	resp, _ := r.raw(conn, request)
	equal(t, "withdrawn", resp.StatusCode, 403)
}

func TestLenientWithoutCAKeepsTheAllowlist(t *testing.T) {
	t.Parallel()
	r := newRig(t, witness)
	token := r.token
	must(0, os.WriteFile(CAPath(r.dir), []byte("damaged"), 0o600))
	r.rules.Lenient = true
	r.update()
	_, body := r.get(r.client(true), "https://api.test", "X-Api-Key", token)
	equal(t, "places", body, "[]")
	resp, _ := r.get(r.client(true), "http://other.test")
	equal(t, "status", resp.StatusCode, 403)
}
