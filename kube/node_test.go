//go:build kubernetes

package kube_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
	_ "github.com/hutch-sandbox/hutch/kube"
)

// apiAddress is the API server of scripts/node.
const apiAddress = "10.88.0.1:443"

func TestMain(m *testing.M) {
	// These tests change the firewall, and do as they like with the cluster.
	if os.Getenv("HUTCH_TEST_NODE") == "" {
		fmt.Fprintln(os.Stderr, "these tests run only inside the test node's network; run make test-kubernetes")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func tryCommand(input, name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w: %s", name, args, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func command(t *testing.T, input, name string, args ...string) string {
	t.Helper()
	out, err := tryCommand(input, name, args...)
	must(t, err)
	return out
}

// A space is a namespace made from deploy/sandboxes.yaml, with credentials that
// have its role and no more.
type space struct{ name, kubeconfig string }

func newSpace(t *testing.T) space {
	t.Helper()
	s := space{name: "test-" + strings.ToLower(rand.Text()[:8]), kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	s.apply(t, strings.ReplaceAll(readFile(t, "../deploy/sandboxes.yaml"), "hutch-sandboxes", s.name)+`
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: user}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: user},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hutch}, subjects: [{kind: ServiceAccount, name: user}]}`)
	t.Cleanup(func() { s.kubectl(t, "delete", "pods", "--all", "--now", "--wait=false") })
	testenv.Eventually(t, "the default service account exists", func() bool { return strings.Contains(s.kubectl(t, "get", "serviceaccounts"), "default") })
	config := regexp.MustCompile(`token: \w+`).ReplaceAllLiteralString(readFile(t, os.Getenv("KUBECONFIG")), "token: "+s.kubectl(t, "create", "token", "user"))
	must(t, os.WriteFile(s.kubeconfig, []byte(strings.Replace(config, "user: admin", "user: admin, namespace: "+s.name, 1)), 0o600))
	return s
}

// kubectl acts as the cluster's administrator.
func (s space) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return command(t, "", "kubectl", append([]string{"--namespace", s.name}, args...)...)
}

func (s space) apply(t *testing.T, manifests string) {
	t.Helper()
	command(t, "---\n"+manifests, "kubectl", "--namespace", s.name, "create", "--validate=false", "--filename", "-")
}

var guest = sync.OnceValue(func() guestbin.Source {
	dir, _ := os.UserCacheDir()
	return guestbin.Source{Cache: filepath.Join(dir, "hutch-test")}
})

// config is a throwaway sandbox as another machine would ask for it: with a
// state directory of its own.
func (s space) config(t *testing.T) hutch.Config {
	return hutch.Config{
		Engine: "kubernetes", Image: testenv.Debian, Home: t.TempDir(), PIDs: hutch.Unlimited,
		Kubernetes: hutch.Kubernetes{Kubeconfig: s.kubeconfig, StorageClass: s.name, StartTimeout: patience},
		Guest:      func(arch string) ([]byte, error) { return guest().Get(t.Context(), arch) },
	}
}

// provide makes volumes for n claims, in place of a provisioner.
func (s space) provide(t *testing.T, n int) {
	t.Helper()
	manifests := fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s},
 provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}`, s.name)
	for i := range n {
		manifests += fmt.Sprintf(`
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s-%[2]d}, spec: {storageClassName: %[1]s, capacity: {storage: 10Gi},
 accessModes: [ReadWriteOnce], hostPath: {path: /var/lib/volumes/%[1]s-%[2]d, type: DirectoryOrCreate}}}`, s.name, i)
	}
	s.apply(t, manifests)
}

// firewall adds a table to the node's firewall until the test ends.
func firewall(t *testing.T, table, rules string) {
	t.Helper()
	command(t, fmt.Sprintf("table ip %s {\n%s\n}", table, rules), "nft", "--file", "-")
	t.Cleanup(func() { command(t, "", "nft", "delete", "table", "ip", table) })
}

// enforce plays a network plug-in that enforces the deny-all policy. Like the
// real ones, it learns of a pod some time after that has its address.
func (s space) enforce(t *testing.T) {
	t.Helper()
	firewall(t, s.name, `set closed { type ipv4_addr; }
chain prerouting { type filter hook prerouting priority 0; ip saddr @closed drop; ip daddr @closed drop; }`)
	selector := s.kubectl(t, "get", "networkpolicy", "hutch-closed", "--output",
		`go-template={{range $k, $v := .spec.podSelector.matchLabels}}{{$k}}={{$v}}{{end}}`)
	watch := exec.CommandContext(t.Context(), "kubectl", "--namespace", s.name, "get", "pods", "--watch", "--selector", selector,
		"--output", `jsonpath={.status.podIP}{"\n"}`)
	out, err := watch.StdoutPipe()
	must(t, err)
	must(t, watch.Start())
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if lines.Text() != "" {
				if _, err := tryCommand("", "nft", "add", "element", "ip", s.name, "closed", "{"+lines.Text()+"}"); err != nil {
					t.Error(err)
				}
			}
		}
		watch.Wait()
	})
	t.Cleanup(reading.Wait)
}

// empty waits until no sandbox has left anything in the namespace.
func (s space) empty(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, "nothing is left", func() bool {
		left := s.kubectl(t, "get", "pods,configmaps,leases,persistentvolumeclaims", "--selector", "app.kubernetes.io/managed-by=hutch", "--output", "name")
		return left == "" || left == "configmap/hutch-witness"
	})
}

// patience tells a hang from a loaded machine.
const patience = 2 * time.Minute

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from: %v", part, got)
		}
	}
}

// refused opens a sandbox that must fail, with an error that has the parts.
func refused(t *testing.T, cfg hutch.Config, parts ...string) {
	t.Helper()
	box, err := hutch.Open(t.Context(), cfg)
	if err == nil {
		box.Close()
		t.Fatalf("it opened; want an error with %q", parts)
	}
	t.Log(err)
	contains(t, err, parts...)
}

// podOf is the name of a sandbox's pod.
func podOf(t *testing.T, box *hutch.Sandbox) string {
	t.Helper()
	info, err := box.Inspect(t.Context())
	must(t, err)
	return info.Container
}
