package egress

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestAStandInKeepsAKnownPrefix(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%x", r.Header.Get("X-Api-Key")) })
	c, first := r.client(false), r.token
	for key, prefix := range map[string]string{"ghp_0123456789": "ghp_", "sk-ant-api03-0123456789": "sk-ant-api03-", "own_0123456789": ""} {
		r.env["ACME_KEY"] = key
		r.update()
		equal(t, r.token, strings.HasPrefix(r.token, prefix+"hutch-acme-key-") && IsStandIn(r.token), true)
		// A job may still hold the stand-in from before the key changed, or from before there were prefixes.
		for _, token := range []string{r.token, first, strings.TrimPrefix(first, "sk-")} {
			_, body := r.get(c, "https://api.test", "X-Api-Key", token)
			equal(t, "the key for "+token, body, fmt.Sprintf("%x", key))
		}
	}
}

func TestAMisplacedStandInIsExplained(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		if io.Copy(io.Discard, r.Body); r.Header.Get("X-Api-Key") != realKey {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	c := r.client(true)
	notices := func(url, header, body string) string {
		req := must(http.NewRequest("POST", url, strings.NewReader(body)))
		if header != "" {
			req.Header.Set(header, r.token)
		}
		r.body(must(c.Do(req)))
		return strings.Join(r.take(&r.refusals), "\n")
	}
	contains(t, notices("https://api.test/bot"+r.token+"/send", "", ""), "stand-in of ACME_KEY", "it was in the path", "Authorization, X-Api-Key")
	contains(t, notices("https://api.test", "", `{"key": "`+r.token+`"}`), "it was in the body")
	contains(t, notices("https://api.test", "X-Other", ""), "it was in another header")
	contains(t, notices("http://api.test", "X-Api-Key", ""), "only over HTTPS")
	equal(t, "notices for a request that had its key", notices("https://api.test", "X-Api-Key", r.token), "")
}

func TestTogetherAndCodexNeedOnlyTheirVariables(t *testing.T) {
	t.Parallel()
	for variable, host := range map[string]string{"TOGETHER_API_KEY": "api.together.ai", "CODEX_API_KEY": "api.openai.com"} {
		// The rig's dialer leads every host to its own mock.
		r := newRig(t, witness, func(r *rig) {
			r.env = map[string]string{variable: realKey}
			found, _ := Discover(lookUpIn(r.env))
			r.rules.Secrets = []Secret{{Env: found[0]}}
		})
		_, body := r.get(r.client(true), "https://"+host, "Authorization", "Bearer "+r.grant.Tokens()[variable])
		equal(t, "where "+host+" got the key", body, "[Authorization]")
	}
}
