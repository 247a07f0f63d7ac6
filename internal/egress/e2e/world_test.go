package e2e

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

const (
	realKey = "sk-real-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	nextKey = "sk-next-9876543210ZYXWVUTSRQPONMLKJIHGFEDCBA"
)

// TestMain keeps this machine's proxy, roots, keys and name servers out of the tests.
func TestMain(m *testing.M) {
	names := []string{"ACME_KEY", "ALL_PROXY", "all_proxy", "SSL_CERT_DIR"}
	for name := range egress.Env("", "", "") {
		names = append(names, name)
	}
	for _, p := range egress.Providers() {
		names = append(names, p.Variables()...)
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "HUTCH_") && !strings.HasPrefix(name, "HUTCH_TEST_") {
			names = append(names, name)
		}
	}
	for _, name := range names {
		os.Unsetenv(name)
	}
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the tests look up no names")
	}}
	os.Exit(m.Run())
}

// A world is mock servers and the settings of a sandbox that may reach them.
// api.test has the secret ACME_KEY, open.test is merely allowed, and other.test
// is not.
//
// The servers have free ports, which scripts find in $TLS and $PLAIN. Ports 443
// and 80 need privileges, so they lead to the same servers by way of a mock
// company proxy, which the .env file names.
type world struct {
	hutch.Config
	*http.ServeMux
	t          *testing.T
	tls, plain string // ports
	company    string // lines for .env
}

func newWorld(t *testing.T, e testenv.Engine, moreNames ...string) *world {
	w := &world{Config: testbox.Config(t, e), ServeMux: http.NewServeMux(), t: t}
	w.HandleFunc("/key", whichKey)
	names := append([]string{"api.test", "open.test", "other.test"}, moreNames...)
	ca, leaf := certificates(names)
	secure := w.serve(w.ServeMux, &tls.Config{Certificates: []tls.Certificate{leaf}, NextProtos: []string{"h2", "http/1.1"}})
	plain := w.serve(w.ServeMux, nil)
	w.tls, w.plain = portOf(secure), portOf(plain)
	company := w.serve(companyProxy(map[string]string{"127.0.0.1:443": secure, "127.0.0.1:80": plain}), nil)
	w.company = fmt.Sprintf("HTTPS_PROXY=http://%s\nHTTP_PROXY=http://%[1]s\nNO_PROXY=.test:%s,.test:%s", company, w.tls, w.plain)

	w.Network = hutch.NetworkProxy
	w.Env = map[string]string{"TLS": w.tls, "PLAIN": w.plain}
	w.Egress = hutch.Egress{
		Allow:        []string{"open.test", "open.test:" + w.tls, "open.test:" + w.plain},
		Secrets:      []hutch.Secret{{Env: "ACME_KEY", Hosts: []string{"api.test", "api.test:" + w.tls}}},
		Hosts:        map[string]string{},
		AllowPrivate: []string{"127.0.0.1"},
		UpstreamCA:   filepath.Join(t.TempDir(), "ca.pem"),
	}
	for _, name := range names {
		w.Egress.Hosts[name] = "127.0.0.1"
	}
	check(os.WriteFile(w.Egress.UpstreamCA, ca, 0o600))
	w.setEnv("ACME_KEY=" + realKey)
	return w
}

func (w *world) open() *hutch.Sandbox { w.t.Helper(); return testbox.Open(w.t, w.Config) }

// state is the path of a file in the egress directory.
func (w *world) state(name ...string) string {
	return filepath.Join(w.Home, "egress", filepath.Join(name...))
}

// setEnv replaces the host's variables, but for the company proxy's.
func (w *world) setEnv(lines ...string) {
	check(os.WriteFile(filepath.Join(w.Home, ".env"), []byte(w.company+"\n"+strings.Join(lines, "\n")), 0o600))
}

func (w *world) serve(handler http.Handler, config *tls.Config) (addr string) {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if config != nil {
		s.Listener = tls.NewListener(s.Listener, config)
	}
	s.Start()
	w.t.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s.Listener.Addr().String()
}

// serveTCP allows a port of open.test, which scripts find in the variable.
func (w *world) serveTCP(variable string, serve func(*net.TCPConn)) {
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	w.t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.AcceptTCP(); err == nil; conn, err = l.AcceptTCP() {
			go func() { defer conn.Close(); serve(conn) }()
		}
	}()
	port := portOf(l.Addr().String())
	w.Env[variable], w.Egress.Allow = port, append(w.Egress.Allow, "open.test:"+port)
	w.company += ",.test:" + port
	w.setEnv("ACME_KEY=" + realKey)
}

// whichKey says which key it was sent, and repeats what it got.
func whichKey(w http.ResponseWriter, r *http.Request) {
	got := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	name, ok := map[string]string{realKey: "real", nextKey: "next"}[got]
	if !ok {
		name = "none"
	}
	fmt.Fprint(w, name, " ", got)
}

// askKey is a script that sends a token to whichKey.
func askKey(host, token string) string {
	return fmt.Sprintf(`curl -sS -H "Authorization: Bearer %s" https://%s/key`, token, host)
}

// companyProxy tunnels to the mock that stands for each address, and nowhere else.
func companyProxy(mocks map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if mocks[r.Host] == "" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		up := must(net.Dial("tcp", mocks[r.Host]))
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { io.Copy(up, conn); up.Close() }()
		io.Copy(conn, up)
	}
}

// certificates returns a new CA as PEM, and its certificate for the names.
func certificates(names []string) ([]byte, tls.Certificate) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "mock CA"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	root = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, root, root, key.Public(), key))))
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "mock"}, DNSNames: names, NotBefore: from, NotAfter: until}
	leafKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	der := must(x509.CreateCertificate(rand.Reader, leaf, root, leafKey.Public(), key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw}), tls.Certificate{Certificate: [][]byte{der}, PrivateKey: leafKey}
}

// onEngines runs test in parallel on those of the engines under test that are
// named, or on all of them.
func onEngines(t *testing.T, names string, test func(*testing.T, testenv.Engine)) {
	t.Parallel()
	for _, e := range testenv.Engines(t) {
		if names == "" || strings.Contains(" "+names+" ", " "+e.Name+" ") {
			t.Run(e.Name, func(t *testing.T) { t.Parallel(); test(t, e) })
		}
	}
}

func token(t *testing.T, box *hutch.Sandbox) string {
	t.Helper()
	token := testbox.Output(t, box, `echo "$ACME_KEY"`)
	if !strings.HasPrefix(token, "sk-hutch-acme-key-") {
		t.Fatalf("the stand-in is %q", token)
	}
	return token
}

func portOf(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T { check(err); return v }

// says checks an error, notices or output, none of which may hold a key.
func says(t *testing.T, got any, wants ...string) {
	t.Helper()
	text := fmt.Sprint(got)
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("got %.2000q, want it to contain %q", text, want)
		}
	}
	if strings.Contains(text, realKey) || strings.Contains(text, nextKey) {
		t.Errorf("a key is in %.2000q", text)
	}
}
