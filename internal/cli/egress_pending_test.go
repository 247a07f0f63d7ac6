package cli_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestEgressAsks(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "page") }))
	defer site.Close()
	port := site.URL[strings.LastIndexByte(site.URL, ':'):]
	u := newUser(t)
	check(os.WriteFile(filepath.Join(u.cfg.Home, "config.yaml"), []byte(`network: proxy
egress:
  ask: true
  hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1, c.test: 127.0.0.1}
  allow_private: [127.0.0.1]
`), 0o600))
	curl := func(host string) *running {
		return u.start("exec", "-n", "web", "echo started; curl -sS http://"+host+port)
	}

	for host, answer := range map[string][2]string{"a.test": {"allow", "page"}, "b.test": {"deny", "it is denied by the rule"}} {
		waiting := curl(host)
		testenv.Eventually(t, "the question", func() bool { return containsAll(u.ok("egress", "pending"), "web", host+port, "waiting") })
		u.ok("egress", answer[0], "-n", "web", host+port)
		if o := waiting.end(); !strings.Contains(o.stdout, answer[1]) {
			t.Errorf("after %s, curl ended with %v", answer[0], o)
		}
	}

	prompt := u.command("egress", "ask")
	keys, screen := must(prompt.StdinPipe()), bufio.NewReader(must(prompt.StderrPipe()))
	check(prompt.Start())
	defer func() { keys.Close(); prompt.Wait() }()
	waiting := curl("c.test")
	if shown := must(screen.ReadString(']')); !strings.Contains(shown, "web asks for c.test"+port+" (waiting)") {
		t.Errorf("the prompt is %q", shown)
	}
	must(io.WriteString(keys, "y\r\n"))
	if o := waiting.end(); o.stdout != "page" {
		t.Errorf("after a yes at the prompt, curl ended with %v", o)
	}
	u.want("[]", "egress", "pending", "--json")

	// The sandbox's settings have no rule, so all of these are saved ones.
	if shown := strings.Join(strings.Fields(u.ok("inspect", "web")), " "); !containsAll(shown, "allow a.test"+port, "c.test"+port, "deny b.test"+port) {
		t.Errorf("inspect shows %s", shown)
	}
	if o := u.try("egress", "allow", "-n", "web", "b.test"+port); !strings.Contains(o.stderr, "a deny rule wins") {
		t.Errorf("allowing what is denied gave %v", o)
	}
}
