package upgrade

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestEgressStateIsKept(t *testing.T) {
	m := newMachine(t)
	// Each build has its own key, so the server can tell which of them swapped the stand-in.
	const oldKey, newKey = "sk-old-0123456789abcdef", "sk-new-0123456789abcdef"
	released, current := m.released.with("ACME_KEY="+oldKey), m.current.with("ACME_KEY="+newKey)
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{"Bearer " + oldKey: "old key", "Bearer " + newKey: "new key"}[r.Header.Get("Authorization")])
	}))
	defer api.Close()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "page") }))
	defer site.Close()
	// httptest's certificate is for example.com, which the config leads to loopback.
	apiHost := strings.Replace(api.Listener.Addr().String(), "127.0.0.1", "example.com", 1)
	siteHost := strings.Replace(site.Listener.Addr().String(), "127.0.0.1", "site.test", 1)
	ca := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o600))
	must(t, os.WriteFile(filepath.Join(m.cfg.Home, "config.yaml"), fmt.Appendf(nil, `egress:
  secrets: [{env: ACME_KEY, hosts: [%q]}]
  hosts: {example.com: 127.0.0.1, site.test: 127.0.0.1, other.test: 127.0.0.1}
  allow_private: [127.0.0.1]
  upstream_ca: %s
`, apiHost, ca), 0o600))

	// The requests use copies of the release's stand-in and CA, as a program that cached them would.
	released.run(t, "exec", "--image", testenv.Debian, "--network", "proxy", `echo $ACME_KEY >~/token; cp $SSL_CERT_FILE ~/roots`)
	askAPI := `curl -sS --cacert ~/roots -H "Authorization: Bearer $(cat ~/token)" https://` + apiHost
	released.run(t, "egress", "allow", siteHost)
	equal(t, "the release's answer", released.run(t, "exec", askAPI+"/before"), "old key")
	container, log := released.container(t, "default"), released.run(t, "egress", "log", "--json")
	contains(t, "the release's audit log", log, "/before")

	check := func() {
		t.Helper()
		equal(t, "the answer to the old stand-in", current.run(t, "exec", askAPI+"/after"), "new key")
		current.run(t, "exec", `[ "$ACME_KEY" = "$(cat ~/token)" ]`)
		equal(t, "the host of a saved rule", current.run(t, "exec", "curl -sS http://"+siteHost), "page")
		refusal := current.run(t, "exec", "curl -sS http://"+strings.Replace(siteHost, "site", "other", 1))
		contains(t, "the answer from another host", refusal, "hutch egress allow")
		equal(t, "the container", current.container(t, "default"), container)
	}
	started := m.started(t, container)
	check()
	equal(t, "when the guest started", m.started(t, container), started)
	current.run(t, "stop", "default")
	check()
	equal(t, "the guest after a stop", m.guestIn(t, container), current.guest)
	contains(t, "the saved rules", current.run(t, "egress", "allow"), siteHost)
	contains(t, "the audit log", current.run(t, "egress", "log", "--json"), "/before", "/after")
}
