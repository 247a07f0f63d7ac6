package egress

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// output runs a real program with the variables that a sandbox would have, and
// none of this machine's own proxy settings.
func (r *rig) output(argv ...string) string {
	r.Helper()
	dir := r.TempDir()
	bundle := filepath.Join(dir, "roots.pem")
	must(0, os.WriteFile(bundle, r.grant.Trust(), 0o600))
	cmd := exec.CommandContext(r.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "ACME_KEY=" + r.token, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0"}
	for name, value := range Env(r.addr, bundle, "") {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if cmd.Err != nil {
		r.Fatalf("%s is not installed; install it, or run make test", argv[0])
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", argv[0], err, out)
	}
	return string(out)
}

// checksKey answers, in gzip if asked, whether it got the key, and repeats it.
func checksKey(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("X-Api-Key")
	text := fmt.Sprint(key == realKey, " ", key)
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		text = string(gzipped(text))
	}
	fmt.Fprint(w, text)
}

func TestCurl(t *testing.T) {
	t.Parallel()
	r := newRig(t, checksKey)
	for _, flag := range []string{"--http1.1", "--http1.0", "--compressed"} {
		equal(t, flag, r.output("curl", "-sS", flag, "-H", "X-Api-Key: "+r.token, "https://api.test"), "true "+r.token)
	}
	equal(t, "tunnelled", r.output("curl", "-sS", "-H", "X-Api-Key: "+r.token, "https://open.test"), "false "+r.token)
	contains(t, r.output("curl", "-sS", "--noproxy", "*", "--connect-to", "::"+r.directAddr("other.test", 443), "https://other.test"), "hutch egress allow -n first other.test")
}

func TestPython(t *testing.T) {
	t.Parallel()
	r := newRig(t, checksKey)
	out := r.output("python3", "-c", `
import os, ssl, urllib.request as u
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(u.Request("https://api.test", headers={"X-Api-Key": os.environ["ACME_KEY"]}), context=strict).read().decode())
try: u.urlopen("https://other.test")
except OSError as e: print(e)`)
	contains(t, out, "true "+r.token, "hutch egress allow -n first other.test")
}

func TestNode(t *testing.T) {
	testenv.SkipIfShort(t, "Node")
	t.Parallel()
	r := newRig(t, checksKey)
	_, port, _ := strings.Cut(r.directAddr("api.test", 443), ":")
	out := r.output("node", "-e", `
const headers = {host: "api.test", "x-api-key": process.env.ACME_KEY, "accept-encoding": "gzip, br"};
require("https").get({host: "127.0.0.1", port: +process.argv[1], servername: "api.test", headers},
	res => res.pipe(require("zlib").createGunzip()).pipe(process.stdout));`, port)
	equal(t, "output", out, "true "+r.token)
}

func TestGitClonesAndPushesWithAToken(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	git, _ := exec.LookPath("git")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"}}
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		if _, password, _ := req.BasicAuth(); password != realKey {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, req)
	})
	r.output("git", "init", "--bare", filepath.Join(root, "repo"))
	contains(t, r.output("sh", "-ec", `
url=https://x-access-token:$ACME_KEY@api.test/repo
git clone -q $url a && cd a && echo pushed and cloned >file && git add file
git -c user.name=a -c user.email=a@a.test commit -qm first && git push -q origin HEAD
git clone -q $url b && cat b/file`), "pushed and cloned")
}

func TestCertificatesPassStrictOpenSSL(t *testing.T) {
	t.Parallel()
	r := newRig(t, hello)
	long := strings.Repeat("long.", 30) + "test"
	for host, check := range map[string]string{"api.test": "-verify_hostname", long: "-verify_hostname", "192.0.2.1": "-verify_ip"} {
		conn := tls.Client(r.direct(host, 443), r.trust(host))
		must(0, conn.Handshake())
		path := filepath.Join(t.TempDir(), "leaf.pem")
		must(0, os.WriteFile(path, certificatePEM(conn.ConnectionState().PeerCertificates[0].Raw), 0o600))
		contains(t, r.output("openssl", "verify", "-x509_strict", "-purpose", "sslserver", check, host, "-CAfile", CAPath(r.dir), path), ": OK")
	}
}
