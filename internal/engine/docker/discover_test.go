package docker

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// A machine is an empty one: no variables, programs or sockets but the test's.
type machine struct {
	*testing.T
	root string
	env  map[string]string
}

func newMachine(t *testing.T) machine {
	root := shortDir(t)
	for _, dir := range []string{"bin", "xdg", "home"} {
		check(t, os.Mkdir(filepath.Join(root, dir), 0o700))
	}
	return machine{t, root, map[string]string{"HOME": root + "/home", "XDG_RUNTIME_DIR": root + "/xdg", "TMPDIR": root + "/t", "PATH": root + "/bin"}}
}

func (m machine) options() Options {
	return Options{Getenv: func(name string) string { return m.env[name] }, root: m.root}
}

func (m machine) program(name, script string) {
	// No fork may inherit the open file, or running it would fail as busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(m, os.WriteFile(filepath.Join(m.root, "bin", name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

// docker runs the real CLI.
func (m machine) docker(args ...string) (string, error) {
	cmd := exec.CommandContext(m.Context(), "docker", args...)
	for name, value := range m.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}

func (m machine) reaches(kind, want string) {
	m.Helper()
	o := m.options()
	o.Kind = kind
	for range 2 { // the second time by its endpoint
		e, err := Dial(m.Context(), o)
		check(m, err)
		e.CloseIdle()
		if o.Endpoint = e.Endpoint(); o.Endpoint != want {
			m.Errorf("reached %s, want %s", o.Endpoint, want)
		}
	}
}

func (m machine) fails(kind string, phrases ...string) {
	m.Helper()
	o := m.options()
	o.Kind = kind
	_, err := Dial(m.Context(), o)
	if e, ok := errors.AsType[*engine.UnavailableError](err); !ok || len(e.Tried) == 0 || strings.Contains(err.Error(), "hunter2") {
		m.Errorf("got %v", err)
	}
	wantError(m, err, phrases...)
}

func TestSocketsAreTriedInOrder(t *testing.T) {
	m := newMachine(t)
	m.fails("", "cannot reach Docker or Podman", "/var/run/docker.sock (Docker's default): no such socket", "To start Docker", "To start Podman")
	m.fails("podman", "cannot reach Podman")

	var podman string
	for _, socket := range []string{"home/.local/share/containers/podman/machine/qemu/podman.sock", "t/podman/m-api.sock", "run/podman/podman.sock", "xdg/podman/podman.sock"} {
		podman = serve(t, filepath.Join(m.root, socket), &standIn{podman: "5.0.0"})
		m.reaches("", podman)
	}
	m.fails("docker", "cannot reach Docker;")
	for _, socket := range []string{"xdg/docker.sock", "home/.rd/docker.sock", "home/.orbstack/run/docker.sock", "home/.colima/default/docker.sock", "home/.docker/run/docker.sock", "var/run/docker.sock"} {
		m.reaches("", serve(t, filepath.Join(m.root, socket), new(standIn)))
		m.reaches("podman", podman)
	}
	m.env["CONTAINER_HOST"] = "unix://" + m.root + "/absent"
	m.fails("podman", "unset CONTAINER_HOST")
}

func TestAChosenEngineIsTheOnlyOne(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	serve(t, m.root+"/var/run/docker.sock", new(standIn))
	silent := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	m.program("ssh", "echo 'Permission denied (publickey).' >&2; exit 255")
	for host, want := range map[string]string{
		"unix://" + m.root + "/absent":                  "no such socket",
		serve(t, m.root+"/silent", silent):              "no answer within 5 s",
		serve(t, m.root+"/web", http.NewServeMux()):     "404",
		"ftp://me:hunter2@host.test":                    "not an address",
		"ssh://me:hunter2@host.test":                    "password",
		"ssh://me:hunter2/%zz@host.test":                "not an address",
		"ssh://me@host.test":                            "publickey",
		serve(t, m.root+"/old", &standIn{version: "1"}): "too old",
	} {
		m.env["DOCKER_HOST"] = host
		m.fails("", want, "unset DOCKER_HOST")
	}
}

func TestNoPermission(t *testing.T) {
	if socket := os.Getenv("HUTCH_TEST_FORBIDDEN"); socket != "" {
		if os.Geteuid() == 0 {
			check(t, syscall.Setuid(65534))
		}
		_, err := Dial(t.Context(), Options{Endpoint: socket})
		wantError(t, err, "permission denied", "usermod -aG docker")
		_, err = Dial(t.Context(), Options{Endpoint: socket, Kind: "podman"})
		wantError(t, err, "permission denied", "Use your own Podman")
		return
	}
	socket := shortDir(t) + "/docker.sock"
	cmd := exec.Command(os.Args[0], "-test.run=^TestNoPermission$")
	cmd.Env = append(os.Environ(), "HUTCH_TEST_FORBIDDEN="+serve(t, socket, new(standIn)))
	check(t, os.Chmod(socket, 0))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// named is an engine that gives its name as its version.
func named(name string) *standIn {
	return &standIn{answers: map[string]string{"info": `{"ServerVersion": "` + name + `"}`, "version": `{"Version": "` + name + `"}`}}
}

// serveTLS demands a client certificate. It returns the directory of files for one.
func serveTLS(t *testing.T, h http.Handler) (host, dir string) {
	server := httptest.NewUnstartedServer(h)
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	check(t, err)
	cert := &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}
	dir = t.TempDir()
	for name, block := range map[string]*pem.Block{"ca.pem": cert, "cert.pem": cert, "key.pem": {Type: "PRIVATE KEY", Bytes: key}} {
		check(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600))
	}
	return "tcp://" + server.Listener.Addr().String(), dir
}

func TestGoesWhereDockerGoes(t *testing.T) {
	testenv.SkipIfShort(t, "the docker client")
	t.Parallel()
	m := newMachine(t)
	m.env["DOCKER_CONFIG"] = m.root + "/config"
	secure, certs := serveTLS(t, named("secure"))
	plain := httptest.NewServer(named("plain"))
	defer plain.Close()
	for name, settings := range map[string]string{
		"current": "host=" + serve(t, m.root+"/current", named("current")),
		"plain":   "host=tcp://" + plain.Listener.Addr().String(),
		"secure":  "host=" + secure + ",ca=" + certs + "/ca.pem,cert=" + certs + "/cert.pem,key=" + certs + "/key.pem",
		"stopped": "host=unix://" + m.root + "/absent",
	} {
		_, err := m.docker("context", "create", name, "--docker", settings)
		check(t, err)
	}
	_, err := m.docker("context", "use", "current")
	check(t, err)
	serve(t, m.root+"/var/run/docker.sock", named("default"))
	host := serve(t, m.root+"/host", named("host"))

	for _, c := range []struct{ env, want string }{
		{"", "current"},
		{"DOCKER_CONTEXT=secure", "secure"},
		{"DOCKER_CONTEXT=plain DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH=" + certs, "plain"},
		{"DOCKER_CONTEXT=stopped", ""},
		{"DOCKER_CONTEXT=unknown", ""},
		{"DOCKER_CONTEXT=secure DOCKER_HOST=" + host, "host"},
		{"DOCKER_HOST=" + plain.Listener.Addr().String(), "plain"},
		{"DOCKER_HOST=" + secure + " DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH=" + certs, "secure"},
		{"DOCKER_HOST=" + secure + " DOCKER_TLS=1 DOCKER_CERT_PATH=" + certs, "secure"},
		{"DOCKER_HOST=" + secure + " DOCKER_CERT_PATH=" + certs, ""},
		{"DOCKER_HOST=" + secure + " DOCKER_TLS_VERIFY=1", ""},
	} {
		for _, name := range []string{"DOCKER_CONTEXT", "DOCKER_HOST", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"} {
			delete(m.env, name)
		}
		for entry := range strings.FieldsSeq(c.env) {
			name, value, _ := strings.Cut(entry, "=")
			m.env[name] = value
		}
		if got, _ := m.docker("version", "--format", "{{if .Server}}{{.Server.Version}}{{end}}"); got != c.want {
			t.Errorf("%s: docker reached %q, want %q", c.env, got, c.want)
		}
		if c.want == "" {
			m.fails("", "hutch tries no other engine")
			continue
		}
		o := m.options()
		for range 2 { // the second time by its endpoint
			e, err := Dial(t.Context(), o)
			check(t, err)
			if facts, err := e.Facts(t.Context()); facts.Version != c.want || facts.Remote {
				t.Errorf("%s: %q reached %+v, %v", c.env, o.Endpoint, facts, err)
			}
			o.Endpoint = e.Endpoint()
			e.CloseIdle()
		}
	}
}

// The ssh here runs its command on this machine, so the relay and the engine are real.
func TestSSH(t *testing.T) {
	onEach(t, func(r rig) {
		m := newMachine(r.T)
		m.program("ssh", `echo "$@" >`+m.root+`/args; for last; do :; done; exec sh -c "$last"`)
		o := m.options()
		want := "-l me -p 2222 -o ConnectTimeout=30 -T -- host.test "
		if url := "ssh://me@host.test:2222" + r.address.socket; r.podman == "" {
			m.env["DOCKER_HOST"], want = url, want+"docker"
		} else {
			m.env["CONTAINER_HOST"], want = url, want+"podman"
		}
		e, err := Dial(r.ctx, o)
		r.ok(err)
		defer e.CloseIdle()
		if facts, err := e.Facts(r.ctx); !facts.Remote || facts.Name != r.facts.Name {
			r.Errorf("got %+v, %v", facts, err)
		}
		id := r.start(sleeper())
		r.Engine = e
		r.expect(id, "echo relayed", "relayed")
		if args, _ := os.ReadFile(m.root + "/args"); !strings.HasPrefix(string(args), want) {
			r.Errorf("ran ssh %s", args)
		}
	})
}
