package kube

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/engine"
)

// deadCluster is a kubeconfig whose two contexts lead to a closed port.
func deadCluster(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	path := filepath.Join(t.TempDir(), "kube config")
	text := fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: one, clusters: [{name: c, cluster: {server: "https://%s"}}],
users: [{name: u, user: {token: hunter2}}],
contexts: [{name: one, context: {cluster: c, user: u, namespace: first}}, {name: two, context: {cluster: c, user: u}}]}`, l.Addr())
	if err := os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll("---\n"+text, "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRefusalsNameTheSetting(t *testing.T) {
	dir := t.TempDir()
	for want, cfg := range map[string]hutch.Config{
		"mount_cwd":        {MountCWD: new(true)},
		"volumes":          {Volumes: []string{dir + ":/data"}},
		"only option":      {Volumes: []string{"data:/data:z"}},
		"credential_files": {CredentialFiles: []string{dir + "/file"}},
		"read_only_dirs":   {ReadOnlyDirs: []string{dir}},
		"project":          {Name: "live", Project: hutch.ProjectLive, HostDir: dir},
		"persist_dir":      {PersistDir: dir},
		"host_user":        {HostUser: new(true)},
		"snap_compat":      {SnapCompat: new(true)},
		"extra_args":       {ExtraArgs: []string{"--init"}},
		"pids":             {PIDs: 100},
	} {
		cfg.Engine, cfg.Home, cfg.Kubernetes.Kubeconfig = "kubernetes", t.TempDir(), deadCluster(t)
		if _, err := hutch.Open(t.Context(), cfg); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

func TestNoCluster(t *testing.T) {
	for want, k := range map[string]hutch.Kubernetes{
		"connection refused": {Kubeconfig: deadCluster(t)},
		"three":              {Kubeconfig: deadCluster(t), Context: "three"},
		"absent":             {Kubeconfig: filepath.Join(t.TempDir(), "absent")},
		"a/b":                {Kubeconfig: deadCluster(t), Namespace: "a/b"},
	} {
		_, err := hutch.List(t.Context(), hutch.Config{Engine: "Kubernetes", Home: t.TempDir(), Kubernetes: k})
		if !errors.As(err, new(*hutch.EngineError)) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

func TestEndpointOutlivesTheDefaults(t *testing.T) {
	t.Setenv("KUBECONFIG", deadCluster(t))
	first, err := dial(t.Context(), engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", deadCluster(t))
	second, err := dial(t.Context(), engine.Options{Endpoint: first.Endpoint()})
	if err != nil {
		t.Fatal(err)
	}
	a, b := first.(*cluster), second.(*cluster)
	if b.endpoint != a.endpoint || b.server.Host != a.server.Host || b.namespace != "first" || strings.Contains(a.endpoint, "hunter2") {
		t.Errorf("%s at %s became %s at %s", a.endpoint, a.server, b.endpoint, b.server)
	}
}

func FuzzTolerations(f *testing.F) {
	known := map[string]object{
		"gpu":                {"key": "gpu", "operator": "Exists"},
		"a/b=c:noschedule":   {"key": "a/b", "operator": "Equal", "value": "c", "effect": "NoSchedule"},
		"spot:NoExecute":     {"key": "spot", "operator": "Exists", "effect": "NoExecute"},
		"spot:NoSuchEffect":  nil,
		"=value:NoSchedule":  nil,
		"":                   nil,
		"key=value:Never:At": nil,
	}
	for text := range known {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var got object
		if all, err := parseTolerations([]string{text}); err == nil {
			got = all[0]
		}
		// With no key, one would tolerate every taint.
		if want, ok := known[text]; ok && !reflect.DeepEqual(got, want) || got["key"] == "" {
			t.Errorf("%q is %v", text, got)
		}
	})
}

func FuzzReport(f *testing.F) {
	known := map[string]string{
		"amd64|0|0|root|0|/root|/|HOME=/root|HOSTNAME=x|A=1\n2|KUBERNETES_SERVICE_HOST=fd00::1|KUBERNETES_SERVICE_PORT=443|end\n": `amd64 "" ["A=1\n2"] [fd00::1]:443`,
		"arm64|1000|1000|app|1000|/home/app|/|HOME=/srv|end":                                                                      `arm64 "app" ["HOME=/srv"] :`,
		"amd64|1000|5|app|1000|/home/app|/|end":                                                                                   `amd64 "1000:5" [] :`,
		"amd64|7|0||||/|HOME=/|end":                                                                                               `amd64 "7:0" [] :`,
		"|0|0|root|0|/root|/|end":                                                                                                 "refused",
		"amd64|0|0|root|0|/root|/|CUT=sho":                                                                                        "refused",
	}
	for text := range known {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := "refused"
		if r, err := parseReport(strings.ReplaceAll(text, "|", "\x00")); err == nil {
			got = fmt.Sprintf("%s %q %q %s", r.image.Arch, r.image.User, r.image.Env, r.api)
		}
		if want, ok := known[text]; ok && got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		}
	})
}

// The addresses come from a pod, and go into a script.
func FuzzReached(f *testing.F) {
	f.Add("reached 10.0.0.1:443\nreached [fd00::1]:443\nreached [fe80::1%$(id)]:1\nreached 10.0.0.2:443; id")
	f.Fuzz(func(t *testing.T, text string) {
		for _, address := range parseReached(text) {
			if strings.Trim(address, "0123456789abcdef.:[]") != "" {
				t.Errorf("%q passed", address)
			}
		}
	})
}

func TestUnpackerKeepsEveryByte(t *testing.T) {
	content := []byte(`$(id) %s \c \0101 '`)
	for i := range 40 << 10 {
		content = append(content, byte(i), '7')
	}
	for _, shell := range []string{"sh", "bash"} {
		var archive bytes.Buffer
		w, dir := tar.NewWriter(&archive), t.TempDir()
		w.WriteHeader(&tar.Header{Name: "it's", Mode: 0o640, Size: int64(len(content))})
		w.Write(content)
		w.Close()
		input, err := unpacker(dir, &archive, "echo done")
		if err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command(shell, "-c", `IFS= read -r script && eval "$script" && cat`)
		cmd.Stdin = io.MultiReader(input, strings.NewReader("the rest"))
		out, err := cmd.CombinedOutput()
		if got, _ := os.ReadFile(filepath.Join(dir, "it's")); err != nil || string(out) != "done\nthe rest" || !bytes.Equal(got, content) {
			t.Errorf("%s: %v, %q, and %d bytes of %d", shell, err, out, len(got), len(content))
		}
	}
}
