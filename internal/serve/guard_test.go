package serve

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// echoServer answers with the request's head, and after an upgrade echoes lines.
const echoServer = `
import socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        if b"Upgrade: websocket" not in head:
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + head)
        self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        for line in self.rfile:
            self.wfile.write(line)
socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Echo).serve_forever()
`

func TestGuards(t *testing.T) {
	t.Parallel()
	docker := testenv.Docker(t)
	cfg := testbox.Config(t, docker)
	s := serve(t, cfg, "serve: {pool: 0, max_sandboxes: 2, max_request: 512k, max_timeout: 1h, domain: hutch.test}")
	const secret = "a-value-for-nobody-else"
	box := s.create(t, fmt.Sprintf(`{"timeout": 3600, "envVars": {"SECRET": %q},
		"volumes": ["%s:/mounted"], "extra_args": ["--hostname", "chosen"], "forward_env": ["HUTCH_TEST_DOCKER"]}`, secret, testenv.TempDir(t)))
	other := s.create(t, "\uFEFF"+`{"timeout": 3600}`+"\r\n")

	t.Run("key", func(t *testing.T) {
		for _, route := range []string{"POST /sandboxes", "GET /v2/sandboxes", "GET " + box.path(), "DELETE " + box.path(), "GET /metrics", "POST /mcp", "GET /absent"} {
			method, path, _ := strings.Cut(route, " ")
			for _, headers := range [][]string{nil, {"X-API-KEY", testKey + "0"}, {"X-API-KEY", box.EnvdAccessToken}, {"Authorization", "Basic " + testKey}} {
				s.send(method, path, "", headers...).want(t, 401, `"code":401`)
			}
		}
		s.send("GET", box.path(), "", "Authorization", "bearer "+testKey).want(t, 200, box.SandboxID)
		s.send("GET", "/health", "").want(t, 200, "ok")
	})
	t.Run("token", func(t *testing.T) {
		for _, token := range []string{"", other.EnvdAccessToken, testKey} {
			s.call("GET", "/files?path=/etc/hostname", "", box.headers("X-Access-Token", token)...).want(t, 401, "token")
			s.call("GET", "/health", "", "Host", "49983-"+box.SandboxID+".localhost", "X-Access-Token", token).want(t, 401, "token")
		}
		s.send("GET", "/health", "", "Host", "49983-"+box.SandboxID+".localhost", "X-Access-Token", box.EnvdAccessToken).want(t, 204, "")
		s.send("GET", "/files?path=/etc/hostname&signature=", "").want(t, 401, "signature")
	})
	t.Run("web pages", func(t *testing.T) {
		for _, headers := range [][]string{{"Origin", "https://page.test"}, {"Origin", "null"}, {"Origin", s.url}, {"Sec-Fetch-Site", "cross-site"}, {"Host", "rebound.test"}, {"Host", "localhost.rebound.test:80"}} {
			s.call("GET", "/health", "", headers...).want(t, 403, "hutch serve")
			s.call("GET", "/health", "", box.headers(headers...)...).want(t, 403, "hutch serve")
			s.call("POST", "/mcp", "", headers...).want(t, 403, "hutch serve")
			if a := s.call("OPTIONS", "/sandboxes", "", headers...).want(t, 403, ""); a.header.Get("Access-Control-Allow-Origin") != "" {
				t.Errorf("%q may read answers", headers)
			}
		}
		for _, host := range []string{"localhost:1", "LOCALHOST", "[::1]:1", "hutch.test:443"} {
			s.send("GET", "/health", "", "Host", host, "Sec-Fetch-Site", "none").want(t, 200, "ok")
		}
	})
	t.Run("limits", func(t *testing.T) {
		s.call("POST", "/sandboxes", "").want(t, 429, "serve.max_sandboxes")
		s.call("POST", "/sandboxes", strings.Repeat(" ", 512<<10+1)).want(t, 413, "serve.max_request")
		for body, want := range map[string]string{
			`{"timeout": 3601}`: "serve.max_timeout", `{"timeout": -1}`: "negative", `{"timeout": 1e300}`: "serve.max_timeout",
			`{"timeout": "1"}`: "timeout has a value of the wrong type", `[` + secret: "not a JSON object", `{"network": 1}`: "network",
			`{"envVars": {"` + secret + `": 1}}`: "envVars", `{"envVars": {"A=` + secret + `": ""}}`: "envVars",
			`{"metadata": {"a": "` + strings.Repeat("<", 6<<10) + `"}}`:  "metadata is over 32 KiB",
			`{"envVars": {"a": "` + strings.Repeat("x", 256<<10) + `"}}`: "variables are over 256 KiB",
		} {
			if a := s.call("POST", "/sandboxes", body).want(t, 400, want); strings.Contains(a.body, secret) {
				t.Errorf("an error quotes the request: %s", a.body)
			}
		}
		for _, id := range []string{"absent", "..%2F..", strings.Repeat("a", len(box.SandboxID))} {
			s.call("DELETE", "/sandboxes/"+id, "").want(t, 404, `"code":404`)
		}
	})
	t.Run("clients choose nothing of the host's", func(t *testing.T) {
		s.wantOutput(t, box, `echo "$SECRET${HUTCH_TEST_DOCKER-}"; [ ! -e /mounted ] && [ $HOSTNAME != chosen ]`, secret)
	})
	t.Run("ports", func(t *testing.T) {
		s.wantOutput(t, box, "python3 -c '"+echoServer+"' >/dev/null 2>&1 &", "")
		host := "8000-" + box.SandboxID + "." + box.Domain
		testenv.Eventually(t, "the port", func() bool { return s.send("GET", "/", "", "Host", host).status == 200 })
		a := s.call("GET", "/a%2Fb?c=;%zz", "", box.headers("E2b-Sandbox-Port", "8000", "Authorization", "Bearer own")...)
		a.want(t, 200, "GET /a%2Fb?c=;%zz HTTP").want(t, 200, "Bearer own")
		if strings.Contains(a.body, testKey) || strings.Contains(a.body, box.EnvdAccessToken) {
			t.Errorf("the sandbox was sent a secret:\n%s", a.body)
		}
		s.send("GET", "/", "", box.headers("E2b-Sandbox-Port", "65536")...).want(t, 400, "not a port")
		s.send("GET", "/", "", "Host", "8000-"+other.SandboxID+".hutch.test").want(t, 502, "nothing listens")

		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		conn.SetDeadline(time.Now().Add(time.Minute))
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nOrigin: http://%[1]s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", host)
		for lines := bufio.NewScanner(conn); lines.Text() != "both ways"; {
			if !lines.Scan() {
				t.Fatalf("the upgraded connection ended: %v", lines.Err())
			} else if lines.Text() == "" {
				io.WriteString(conn, "both ways\n")
			}
		}
	})
	t.Run("secrets stay out of the engine and the log", func(t *testing.T) {
		id := containerOf(t, cfg, box)
		annotation := docker.CLI(t, "volume", "inspect", docker.CLI(t, "volume", "ls", "--quiet", "--filter", "name="+id))
		all := annotation + docker.CLI(t, "inspect", id) + s.log.String() + s.call("GET", "/metrics", "").body + s.call("GET", "/sandboxes", "").body
		for _, text := range []string{secret, testKey, box.EnvdAccessToken} {
			if strings.Contains(all, text) {
				t.Errorf("%s can be read", text)
			}
		}
	})
	t.Run("metrics", func(t *testing.T) {
		for _, line := range []string{`hutch_sandboxes{state="running"} 2`, `hutch_create_seconds_count 2`, `hutch_requests_total{route="POST /sandboxes",status="429"} 1`} {
			s.call("GET", "/metrics", "").want(t, 200, "\n"+line+"\n")
		}
	})
	t.Run("a pruned annotation is written again", func(t *testing.T) {
		id := containerOf(t, cfg, box)
		docker.CLI(t, "volume", "rm", docker.CLI(t, "volume", "ls", "--quiet", "--filter", "name="+id))
		s.call("GET", "/sandboxes", "").want(t, 200, box.SandboxID)
		testenv.Eventually(t, "the note", func() bool { return docker.CLI(t, "volume", "ls", "--quiet", "--filter", "name="+id) != "" })
	})
	t.Run("a container that is stopped or removed is the end", func(t *testing.T) {
		ids := []string{containerOf(t, cfg, box), containerOf(t, cfg, other)}
		docker.CLI(t, "kill", ids[0])
		docker.CLI(t, "rm", "--force", ids[1])
		for _, dead := range []sandboxJSON{box, other} {
			if out, err := s.run(dead, "echo alive"); err == nil {
				t.Errorf("a command ran: %s", out)
			}
			s.send("GET", "/health", "", dead.headers()...).want(t, 502, "not found")
		}
		s.call("GET", "/v2/sandboxes", "").want(t, 200, "[]")
		s.stop()
		wantNothingLeft(t, docker, cfg, ids...)
	})
}

func TestStartsAreLimited(t *testing.T) {
	t.Parallel()
	cfg := testbox.Config(t, testenv.Docker(t))
	proceed := make(chan struct{})
	cfg.Guest = func(string) ([]byte, error) { <-proceed; return nil, io.ErrNoProgress }
	s := serve(t, cfg, "serve: {pool: 0, max_starts: 1, max_sandboxes: 2}")
	first := make(chan answer, 1)
	go func() { first <- s.call("POST", "/sandboxes", "") }()
	func() {
		defer close(proceed)
		s.awaitMetric(t, "hutch_sandboxes_starting 1")
		if a := s.call("POST", "/sandboxes", "").want(t, 429, "serve.max_starts"); a.header.Get("Retry-After") == "" {
			t.Error("the SDKs are not told to try again")
		}
	}()
	(<-first).want(t, 500, io.ErrNoProgress.Error())
	for range 3 { // a failure gives its places back
		s.call("POST", "/sandboxes", "").want(t, 500, io.ErrNoProgress.Error())
	}
	s.stop()
	wantNothingLeft(t, testenv.Docker(t), cfg)
}
