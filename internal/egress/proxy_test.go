package egress

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/egress/audit"
)

func get(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }

func TestRefusalSaysHowToAllow(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	proxied := func() net.Conn { return r.open(r.addr) }
	for _, tt := range []struct {
		open           func() net.Conn
		request, entry string
	}{
		{proxied, "CONNECT Other.Test.:443 HTTP/1.1\r\n\r\n", "other.test"},
		{proxied, "CONNECT open.test:22 HTTP/1.1\r\n\r\n", "open.test:22"},
		{proxied, "CONNECT [2606:4700::1]:22 HTTP/1.1\r\n\r\n", "'[2606:4700::1]:22'"},
		{proxied, "GET http://other.test/ HTTP/1.1\r\nHost: open.test\r\n\r\n", "other.test"},
		{proxied, "POST http://other.test/ HTTP/1.1\r\nHost: x\r\nContent-Length: 900000\r\n\r\n" + strings.Repeat("x", 900000), "other.test"},
		{func() net.Conn { return r.direct("other.test", 80) }, get("open.test"), "other.test"},
		{func() net.Conn { return tls.Client(r.direct("other.test", 443), r.trust("other.test")) }, get("other.test"), "other.test"},
	} {
		resp, body := r.raw(tt.open(), tt.request)
		text := strings.TrimSpace(body)
		if !strings.HasSuffix(text, "hutch egress allow -n first "+tt.entry) {
			t.Errorf("%.40q: got %q", tt.request, text)
		}
		equal(t, "status line", resp.Status, "403 "+text)
		equal(t, "header", resp.Header.Get(RefusalHeader), text)
		equal(t, "notices", fmt.Sprint(r.take(&r.refusals)), "["+text+"]")
	}
	equal(t, "dials", len(r.take(&r.dialled)), 0)
	equal(t, "log lines", len(r.log()), 7)
}

func TestMalformedRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello, func(r *rig) { r.rules.Allow = []string{"*"} })
	for request, status := range map[string]int{
		get("open.test"): 400,
		"GET ftp://open.test/ HTTP/1.1\r\nHost: x\r\n\r\n":                                                        400,
		"GET http://2130706433/ HTTP/1.1\r\nHost: x\r\n\r\n":                                                      400,
		"CONNECT open.test:99999 HTTP/1.1\r\n\r\n":                                                                400,
		"CONNECT a;b:443 HTTP/1.1\r\n\r\n":                                                                        400,
		"GET http://open.test/ HTTP/1.1\r\nHost: x\r\nX: " + strings.Repeat("x", 2*maxRequestHeader) + "\r\n\r\n": 431,
	} {
		resp, _ := r.raw(r.open(r.addr), request)
		equal(t, fmt.Sprintf("%.30q", request), resp.StatusCode, status)
	}
	resp, body := r.raw(r.direct("bad\r\nhost", 80), get("open.test"))
	equal(t, "direct status", resp.StatusCode, 400)
	lacks(t, body, "bad\r")
	equal(t, "dials", len(r.take(&r.dialled)), 0)
}

func TestOnlySecretsHostsAreIntercepted(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	for host, intercepted := range map[string]bool{"api.test": true, "open.test": false} {
		for _, conn := range []net.Conn{r.connect(host, 443), r.direct(host, 443)} {
			client := tls.Client(conn, r.trust(host))
			_, body := r.raw(client, get(host))
			equal(t, "body", body, "hello from "+host)
			byOrigin := client.ConnectionState().PeerCertificates[0].CheckSignatureFrom(r.origin.pair.Leaf) == nil
			equal(t, host+" intercepted", !byOrigin, intercepted)
		}
	}
}

func TestNamesMustAgree(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello, func(r *rig) { r.rules.Allow = append(r.rules.Allow, "open.test:8443") })
	for _, open := range []func(string, int) *net.TCPConn{r.connect, r.direct} {
		for _, tt := range []struct {
			host           string
			port           int
			sni, request   string
			expectedInBody string
		}{
			{"open.test", 443, "evil.test", get("evil.test"), "TLS server name (evil.test)"},
			{"open.test", 8443, "evil.test", get("evil.test"), "TLS server name (evil.test)"},
			{"api.test", 443, "open.test", get("api.test"), "TLS server name (open.test)"},
			{"api.test", 443, "api.test", get("open.test"), "Host header (open.test)"},
			{"api.test", 443, "api.test", get("api.test:8443"), "Host header (api.test:8443)"},
			{"api.test", 443, "api.test", "GET https://evil.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n", "Host header (evil.test)"},
			{"api.test", 443, "api.test", "CONNECT api.test:443 HTTP/1.1\r\n\r\n", "further proxy"},
			{"api.test", 443, "API.test", get("Api.Test.:443"), "hello from Api.Test.:443"},
			{"open.test", 80, "", get("evil.test"), "Host header (evil.test)"},
			{"open.test", 8443, "", get("evil.test"), "Host header (evil.test)"},
		} {
			var conn net.Conn = open(tt.host, tt.port)
			if tt.sni != "" {
				conn = tls.Client(conn, r.trust(tt.sni))
			}
			_, body := r.raw(conn, tt.request)
			contains(t, body, tt.expectedInBody)
		}
	}
	req := must(http.NewRequest("GET", "https://api.test/", nil))
	req.Host = "open.test"
	resp := must(r.client(true).Do(req))
	contains(t, resp.Proto+resp.Status+resp.Header.Get(RefusalHeader)+r.body(resp), "HTTP/2.0403", "does not agree")
}

func TestEachKeptAliveRequestIsJudged(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	for conn, requests := range map[net.Conn][2]string{
		r.open(r.addr):             {"GET http://open.test/ HTTP/1.1\r\nHost: evil.test\r\n\r\n", "GET http://evil.test/ HTTP/1.1\r\nHost: open.test\r\n\r\n"},
		r.direct("open.test", 80):  {get("open.test"), get("evil.test")},
		r.connect("open.test", 80): {get("open.test"), get("evil.test")},
	} {
		_, body := r.raw(conn, requests[0])
		equal(t, "first body", body, "hello from open.test")
		resp, _ := r.raw(conn, requests[1])
		equal(t, "second status", resp.StatusCode, 403)
	}
}

func TestOtherProtocolsNeedTheirPort(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello, func(r *rig) {
		r.rules.Allow = append(r.rules.Allow, "db.test:25", "db.test:6379")
		counter := func(c net.Conn) { fmt.Fprintf(c, "got %q", must(io.ReadAll(c))) }
		r.ports[25] = r.listen(func(c net.Conn) { io.WriteString(c, "220 ready\n"); counter(c) })
		r.ports[6379], r.ports[443] = r.listen(counter), r.listen(func(c net.Conn) { io.Copy(c, c) })
	})
	equal(t, "ports", fmt.Sprint(r.proxy.Ports("DB.test."), r.proxy.Ports("x.test"), r.proxy.Ports("")), "[25 80 443 6379] [80 443] [80 443]")
	for _, open := range []func(string, int) *net.TCPConn{r.connect, r.direct} {
		c := open("db.test", 25)
		equal(t, "greeting", readN(c, 10), "220 ready\n")
		io.WriteString(c, "QUIT\r\n")
		c.CloseWrite()
		equal(t, "reply after a half close", string(must(io.ReadAll(c))), `got "QUIT\r\n"`)

		for _, text := range []string{"GET key\r\n", "PING", "", "\x00\x01"} {
			c = open("db.test", 6379)
			io.WriteString(c, text)
			c.CloseWrite()
			equal(t, "reply", string(must(io.ReadAll(c))), fmt.Sprintf("got %q", text))
		}

		for text, want := range map[string]string{"SSH-2.0-x\r\n": "hutch egress allow -n first open.test:443", "\x16\x03\x01\x00\x01x": "open.test", "\r\n" + get("evil.test"): "open.test"} {
			c = open("open.test", 443)
			io.WriteString(c, text)
			c.CloseWrite()
			equal(t, "echo", string(must(io.ReadAll(c))), "")
			contains(t, r.take(&r.refusals), want)
		}
	}
}

func TestAddressRule(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello, func(r *rig) {
		r.rules.Allow = []string{"*"}
		r.rules.Hosts = map[string]string{"Mapped.Test": "10.0.0.7"}
		r.names = map[string][]string{
			"api.test": {"169.254.169.254"}, "nat64.test": {"64:ff9b::a00:7"}, "gone.test": nil,
			"mixed.test": {"127.0.0.1", "2606:4700::1", public},
		}
	})
	c := r.client(false)
	for url, kind := range map[string]string{
		"https://api.test": "link-local", "http://nat64.test": "IPv4-in-IPv6", "http://mapped.test": "private",
		"http://127.0.0.1": "loopback", "http://[::ffff:127.0.0.1]": "IPv4-in-IPv6",
	} {
		resp, body := r.get(c, url, "Authorization", r.token)
		equal(t, url, resp.StatusCode, 403)
		contains(t, body, kind, "egress.allow_private")
	}
	resp, _ := r.raw(r.open(r.addr), "CONNECT mapped.test:443 HTTP/1.1\r\n\r\n")
	contains(t, resp.Status, "403", "10.0.0.7")
	resp, body := r.raw(tls.Client(r.direct("gone.test", 443), r.trust("gone.test")), get("gone.test"))
	contains(t, resp.Status+body, "502", "does not resolve")
	equal(t, "dials", len(r.take(&r.dialled)), 0)
	for _, e := range r.log() {
		if e.Decision == audit.Allow || e.Secrets != nil {
			t.Errorf("logged %+v", e)
		}
	}

	_, body = r.get(c, "http://mixed.test")
	equal(t, "body", body, "hello from mixed.test")
	equal(t, "dials", fmt.Sprint(r.take(&r.dialled)), "[[2606:4700::1]:80 "+public+":80]")

	r.rules.AllowPrivate = []string{"10.0.0.0/24"}
	r.update()
	_, body = r.get(c, "http://mapped.test")
	equal(t, "body", body, "hello from mapped.test")
	r.rules.AllowPrivate = nil
	r.update()
	resp, _ = r.get(c, "http://mapped.test")
	equal(t, "status with a connection in the pool", resp.StatusCode, 403)
}

func TestUpstreamCertificateIsChecked(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello, func(r *rig) { r.rules.UpstreamCA = "" })
	resp, body := r.get(r.client(true), "https://api.test", "Authorization", r.token)
	contains(t, resp.Status+body, "502", "egress.upstream_ca")
}

func TestAuditLog(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	c := r.client(false)
	r.get(c, "https://api.test/v1/"+r.token+"/"+realKey+"?private=1", "Authorization", "Bearer "+r.token)
	r.get(c, "https://open.test/hidden")
	r.get(c, "http://"+r.token+".evil.test/"+strings.Repeat("x", 5000))
	var got []string
	for _, e := range r.log() {
		got = append(got, fmt.Sprintf("%s %s %s %s:%d %s %.50s %v: %s", e.Sandbox, e.Decision, e.Protocol, e.Host, e.Port, e.Method, e.Path, e.Secrets, e.Reason))
	}
	equal(t, "log", strings.Join(got, "\n"),
		"first allow https api.test:443 GET /v1/sk-hutch-acme-key-REDACTED/sk-hutch-acme-key-R [ACME_KEY]: allowed by api.test\n"+
			"first allow tls open.test:443   []: allowed by open.test\n"+
			"first deny http sk-hutch-acme-key-REDACTED.evil.test:80 GET /"+strings.Repeat("x", 49)+" []: it is not on the allowlist")
	lacks(t, string(must(os.ReadFile(audit.In(r.dir).Path()))), r.token, realKey, "private", strings.Repeat("x", maxField))
}

func TestLimitsRefuseAndRecover(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	for i, limit := range []slots{r.proxy.requests, r.proxy.conns} {
		what := []string{"requests", "connections"}[i]
		taken := 0
		for limit.take() {
			taken++
		}
		resp, body := r.get(r.client(false), "http://open.test")
		contains(t, resp.Status+body, "503", what)
		if _, err := r.client(true).Head("https://api.test"); what == "requests" {
			contains(t, err, "stream error")
		}
		for range taken {
			limit.release()
		}
	}
	resp, _ := r.get(r.client(false), "http://open.test")
	equal(t, "status", resp.StatusCode, 200)
	r.proxy.Close()
	equal(t, "requests left", len(r.proxy.requests), 0)
}

func TestCloseEndsEverything(t *testing.T) {
	t.Parallel()
	arrived, ended := make(chan bool), make(chan bool, 2)
	r := newRig(t, func(_ http.ResponseWriter, req *http.Request) {
		arrived <- true
		<-req.Context().Done()
		ended <- true
	})
	conns := []net.Conn{r.open(r.addr), r.connect("open.test", 443), r.direct("api.test", 443)}
	for _, host := range []string{"api.test", "open.test"} {
		conn := tls.Client(r.connect(host, 443), r.trust(host))
		io.WriteString(conn, get(host))
		<-arrived
		conns = append(conns, conn)
	}
	r.proxy.Close()
	r.proxy.Close()
	<-ended
	<-ended
	for i, conn := range append(conns, r.open(r.addr)) {
		if _, err := bufio.NewReader(conn).ReadByte(); err == nil || os.IsTimeout(err) {
			t.Errorf("connection %d: got %v, want it closed", i, err)
		}
	}
}

func FuzzIdentify(f *testing.F) {
	for _, seed := range []string{get("a"), "GET key\r\n", "\x16\x03\x01", "SSH-2.0", "PRI * HTTP/2.0"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		for i := range b {
			if early := identify(b[:i]); early != undecided && early != identify(b) {
				t.Fatalf("%q is %d, but its first %d bytes are %d", b, identify(b), i, early)
			}
		}
	})
}
