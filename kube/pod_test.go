//go:build kubernetes

package kube_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/conformance"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	s.enforce(t)
	s.provide(t, 2)
	conformance.Run(t, conformance.Target{Config: s.config, Limits: true, NoLayer: true, NoPIDs: true})
}

func TestPodIsHardened(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	s.apply(t, `{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: `+s.name+`}, handler: runc}
---
{apiVersion: v1, kind: Service, metadata: {name: neighbour}, spec: {ports: [{port: 80}]}}`)
	cfg := s.config(t)
	cfg.CPUs, cfg.Memory, cfg.Disk, cfg.ShmSize, cfg.PIDs, cfg.Runtime = 0.25, 200<<20, 1<<30, 32<<20, 0, s.name
	cfg.Env = map[string]string{"OWN": "it's $(HOME) \\ \n%s é"}
	cfg.Kubernetes.PullSecrets, cfg.Kubernetes.Tolerations = []string{"login"}, []string{"sandboxes=yes:NoSchedule"}
	cfg.Kubernetes.NodeSelector = map[string]string{"kubernetes.io/os": "linux"}
	box := testbox.Open(t, cfg)
	contains(t, box.Notices(), "podPidsLimit")

	for script, want := range map[string]string{
		`echo $(grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status)`:            "CapBnd: 00000000000000cb NoNewPrivs: 1 Seccomp: 2",
		`env | grep -E 'KUBERNETES|NEIGHBOUR'; grep -c serviceaccount /proc/mounts; :`: "0",
		`cat /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes} 2>/dev/null; :`:  "209715200",
		`echo $(df -m --output=size /dev/shm) $(stat -c %a /root /tmp /.hutch)`:        "1M-blocks 32 700 1777 755",
		`echo "${PATH%%:*} $HOME $OWN"`:                                                "/opt/tool/bin /root " + cfg.Env["OWN"],
	} {
		testbox.Want(t, box, script, want)
	}
	pod := podOf(t, box)
	contains(t, s.kubectl(t, "exec", pod, "--container", "sandbox", "--", "env"), "KUBERNETES_SERVICE_HOST=\n")
	contains(t, s.kubectl(t, "get", "pod", pod, "--output", "jsonpath={.spec}"),
		`"limits":{"cpu":"250m","ephemeral-storage":"1Gi","memory":"200Mi"}`, `"runtimeClassName":"`+s.name, `"imagePullSecrets":[{"name":"login"}]`,
		`{"effect":"NoSchedule","key":"sandboxes","operator":"Equal","value":"yes"}`, `"nodeSelector":{"kubernetes.io/os":"linux"}`)
	must(t, box.Close())
	s.empty(t)
}

func TestDockersPrivilegesPassTheBaselineLevel(t *testing.T) {
	t.Parallel()
	cfg := newSpace(t).config(t)
	cfg.Privileges = hutch.PrivilegesDocker
	testbox.Want(t, testbox.Open(t, cfg), `echo 'nobody ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/nobody; setcap cap_net_raw+ep /bin/ping
		setpriv --reuid nobody sh -c 'sudo id -u; ping -qc1 127.0.0.1 >/dev/null && echo pong'`, "0\npong")
}

func TestAProjectGoesToAPodAndBack(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	s.provide(t, 1)
	cfg := s.config(t)
	cfg.Name, cfg.Project, cfg.HostDir = "project", hutch.ProjectCopy, t.TempDir()
	notes := filepath.Join(cfg.HostDir, "notes")
	must(t, os.WriteFile(notes, []byte("host\n"), 0o644))
	box := testbox.Open(t, cfg)
	testbox.Want(t, box, "echo pod >>notes; pwd", "/workspace")
	_, err := box.Apply(t.Context())
	must(t, err)
	got, err := os.ReadFile(notes)
	must(t, err)
	contains(t, string(got), "host\npod\n")
}

func TestClusterSaysWhyAPodCannotStart(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	s.apply(t, `{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: `+s.name+`}, handler: absent}`)
	t.Cleanup(func() { s.empty(t) })
	for name, c := range map[string]struct {
		change func(*hutch.Config)
		want   []string
	}{
		"no room":       {func(c *hutch.Config) { c.CPUs = 4000 }, []string{"Unschedulable", "Insufficient cpu", "start_timeout"}},
		"no such node":  {func(c *hutch.Config) { c.Kubernetes.NodeSelector = map[string]string{"absent": "yes"} }, []string{"node affinity/selector"}},
		"no image":      {func(c *hutch.Config) { c.Image = "127.0.0.1:1/absent" }, []string{"ImagePull", "connection refused", "pull_secrets"}},
		"no class":      {func(c *hutch.Config) { c.Runtime = "absent" }, []string{`RuntimeClass "absent" not found`}},
		"no runtime":    {func(c *hutch.Config) { c.Runtime = s.name }, []string{"FailedCreatePodSandBox", `"absent"`}},
		"no shell":      {func(c *hutch.Config) { c.Image = serveImage }, []string{"needs sh"}},
		"no permission": {func(c *hutch.Config) { c.Kubernetes.Namespace = "default" }, []string{"forbidden", "deploy/sandboxes.yaml"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := s.config(t)
			cfg.Image, cfg.Kubernetes.StartTimeout = testenv.Busybox, time.Second
			c.change(&cfg)
			refused(t, cfg, c.want...)
		})
	}
	t.Run("over quota", func(t *testing.T) {
		t.Parallel()
		s := newSpace(t)
		s.apply(t, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {pods: "0"}}}`)
		s.kubectl(t, "wait", "resourcequota/small", "--for", "jsonpath={.status.used.pods}=0", "--timeout", patience.String())
		cfg := s.config(t)
		cfg.Name, cfg.Persist = "named", new(false)
		refused(t, cfg, "exceeded quota: small")
		s.empty(t)
	})
}

// serveImage is built from deploy/Dockerfile by scripts/test-kubernetes.
const serveImage = "hutch:local"
