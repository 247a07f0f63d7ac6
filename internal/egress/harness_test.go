package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/audit"
)

const (
	realKey = "sk-real/0123456789+ABCDEFGHIJKLMNOPQRSTUVWXYZ=abcdefghijklmnopqrstuvwxyz"
	// public is what every name resolves to. The rig's dialer leads it to a
	// mock server on loopback, and dials nothing else.
	public = "93.184.216.34"
)

// A rig is a proxy between a loopback listener and mock servers. api.test has
// a secret, and open.test is merely allowed.
type rig struct {
	testing.TB
	dir     string
	sandbox Sandbox
	rules   Rules
	env     map[string]string
	grant   *Grant
	proxy   *Proxy
	addr    string // speaks the proxy protocol
	token   string
	origin  *authority // signs the mock servers' certificates

	askWait, commandTimeout time.Duration // zero for the proxy's own

	mu       sync.Mutex
	ports    map[uint16]string // where each port of the public address leads
	names    map[string][]string
	dialled  []string
	refusals []string
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func lookUpIn(env map[string]string) func(string) string {
	return func(name string) string { return env[name] }
}

// newRig serves handler on ports 80 and 443, and over HTTP/1.1 only on 8443.
func newRig(t testing.TB, handler http.HandlerFunc, options ...func(*rig)) *rig {
	originDir := t.TempDir()
	r := &rig{
		TB: t, dir: t.TempDir(), sandbox: Sandbox{"one", "first"}, origin: must(ensureCA(originDir)),
		env: map[string]string{"ACME_KEY": realKey}, ports: map[uint16]string{}, names: map[string][]string{},
		rules: Rules{
			Allow:      []string{"open.test"},
			Secrets:    []Secret{{Env: "ACME_KEY", Hosts: []string{"api.test", "api.test:8443"}, Headers: []string{"authorization", "x-api-key"}}},
			UpstreamCA: CAPath(originDir),
		},
	}
	for port, protocols := range map[uint16][]string{80: nil, 443: {"h2", "http/1.1"}, 8443: {"http/1.1"}} {
		r.ports[port] = r.server(handler, protocols...)
	}
	for _, option := range options {
		option(r)
	}
	r.prepare()
	r.proxy = must(newProxy(r.grant, network{r.lookUp, r.dial}))
	r.proxy.askWait, r.proxy.commandTimeout = cmp.Or(r.askWait, AskWait), cmp.Or(r.commandTimeout, commandTimeout)
	r.addr = r.listen(func(c net.Conn) { r.proxy.ServeProxy(c, r.refused) })
	t.Cleanup(func() { r.proxy.Close() })
	return r
}

func (r *rig) server(handler http.HandlerFunc, protocols ...string) string {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if protocols != nil {
		s.Listener = tls.NewListener(s.Listener, &tls.Config{
			NextProtos: protocols,
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				if hello.ServerName == "" {
					return r.origin.leaf("127.0.0.1")
				}
				return r.origin.leaf(hello.ServerName)
			},
		})
	}
	s.Start()
	r.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s.Listener.Addr().String()
}

func (r *rig) prepare() {
	r.Helper()
	g, _, err := Prepare(r.dir, r.sandbox, r.rules, lookUpIn(r.env))
	if err != nil {
		r.Fatal(err)
	}
	r.grant, r.token = g, g.Tokens()["ACME_KEY"]
}

func (r *rig) update() {
	r.Helper()
	r.prepare()
	if err := r.proxy.Update(r.grant); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) lookUp(_ context.Context, host string) (addrs []netip.Addr, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers, ok := r.names[host]
	if !ok {
		answers = []string{public}
	}
	for _, a := range answers {
		addrs = append(addrs, netip.MustParseAddr(a))
	}
	if addrs == nil {
		err = &net.DNSError{Err: "no such host", Name: host}
	}
	return addrs, err
}

func (r *rig) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dialled = append(r.dialled, addr)
	to, err := netip.ParseAddrPort(strings.Replace(addr, "company.test", public, 1))
	if mock := r.ports[to.Port()]; err == nil && mock != "" && slices.Contains([]string{public, "10.0.0.7"}, to.Addr().String()) {
		return new(net.Dialer).DialContext(ctx, "tcp", mock)
	}
	return nil, &net.OpError{Op: "dial", Err: fmt.Errorf("connection refused")}
}

func (r *rig) refused(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusals = append(r.refusals, text)
}

// take returns and empties one of the rig's records.
func (r *rig) take(record *[]string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := *record
	*record = nil
	return taken
}

func (r *rig) listen(serve func(net.Conn)) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	r.Cleanup(func() { l.Close() })
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() { defer c.Close(); serve(c) }()
		}
	}()
	return l.Addr().String()
}

func (r *rig) open(addr string) *net.TCPConn {
	c := must(net.Dial("tcp", addr))
	c.SetDeadline(time.Now().Add(time.Minute))
	r.Cleanup(func() { c.Close() })
	return c.(*net.TCPConn)
}

// directAddr returns an address whose connections are served as direct ones.
func (r *rig) directAddr(host string, port int) string {
	return r.listen(func(c net.Conn) { r.proxy.ServeDirect(c, host, port, r.refused) })
}

func (r *rig) direct(host string, port int) *net.TCPConn { return r.open(r.directAddr(host, port)) }

// connect returns a connection whose CONNECT has been accepted.
func (r *rig) connect(host string, port int) *net.TCPConn {
	r.Helper()
	c := r.open(r.addr)
	fmt.Fprintf(c, "CONNECT %s:%d HTTP/1.1\r\nHost: %[1]s\r\n\r\n", host, port)
	const ok = "HTTP/1.1 200 Connection established\r\n\r\n"
	if got := readN(c, len(ok)); got != ok {
		r.Fatalf("CONNECT was answered with %q", got)
	}
	return c
}

func readN(r io.Reader, n int) string {
	b := make([]byte, n)
	n, _ = io.ReadFull(r, b)
	return string(b[:n])
}

func (r *rig) trust(name string) *tls.Config {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(r.grant.Trust())
	return &tls.Config{RootCAs: pool, ServerName: name}
}

func (r *rig) client(h2 bool) *http.Client {
	transport := &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.addr}), TLSClientConfig: r.trust(""),
		ForceAttemptHTTP2: h2, DisableCompression: true, ExpectContinueTimeout: time.Minute,
	}
	r.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: time.Minute}
}

// get fetches a URL with headers given as name, value, name, value.
func (r *rig) get(c *http.Client, url string, headers ...string) (*http.Response, string) {
	r.Helper()
	req := must(http.NewRequest("GET", url, nil))
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	resp, err := c.Do(req)
	if err != nil {
		r.Fatal(err)
	}
	return resp, r.body(resp)
}

func (r *rig) body(resp *http.Response) string {
	r.Helper()
	defer resp.Body.Close()
	b, err := io.ReadAll(resp.Body)
	if err != nil {
		r.Fatal(err)
	}
	return string(b)
}

// raw sends a request as written and reads one response.
func (r *rig) raw(c net.Conn, request string) (*http.Response, string) {
	r.Helper()
	io.WriteString(c, request)
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		r.Fatal(err)
	}
	return resp, r.body(resp)
}

func (r *rig) log() (entries []audit.Entry) {
	for e, err := range audit.In(r.dir).Entries(r.Context(), false) {
		entries = append(entries, must(e, err))
	}
	return entries
}

// eachVersion runs test for HTTP/1.1 and HTTP/2 on each side of an intercepted
// host.
func eachVersion(t *testing.T, handler http.HandlerFunc, test func(t *testing.T, r *rig, c *http.Client, base string)) {
	t.Parallel()
	for _, h2 := range []bool{false, true} {
		for upstream, base := range map[string]string{"h2": "https://api.test", "h1": "https://api.test:8443"} {
			t.Run(map[bool]string{false: "h1", true: "h2"}[h2]+"-to-"+upstream, func(t *testing.T) {
				r := newRig(t, handler)
				test(t, r, r.client(h2), base)
			})
		}
	}
}

func hello(w http.ResponseWriter, r *http.Request) { io.WriteString(w, "hello from "+r.Host) }

// witness says where in a request the real key arrived, without repeating it.
func witness(w http.ResponseWriter, r *http.Request) {
	var places []string
	for name, values := range r.Header {
		if strings.Contains(strings.Join(values, ""), realKey) {
			places = append(places, name)
		}
	}
	user, password, _ := r.BasicAuth()
	body, _ := io.ReadAll(r.Body)
	for place, text := range map[string]string{"basic": user + password, "query": r.URL.Query().Get("key"), "path": r.URL.Path, "body": string(body)} {
		if strings.Contains(text, realKey) {
			places = append(places, place)
		}
	}
	slices.Sort(places)
	fmt.Fprint(w, places)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500v, want %.500v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t testing.TB, got any, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("got %.1000q, want it to contain %q", fmt.Sprint(got), want)
		}
	}
}

func lacks(t testing.TB, got any, unwanted ...string) {
	t.Helper()
	for _, text := range unwanted {
		if strings.Contains(fmt.Sprint(got), text) {
			t.Errorf("got %.1000q, which must not contain %q", fmt.Sprint(got), text)
		}
	}
}
