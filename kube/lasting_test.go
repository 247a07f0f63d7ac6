//go:build kubernetes

package kube_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func run(t *testing.T, box *hutch.Sandbox, script, want string) (notices []string) {
	t.Helper()
	res, err := box.Run(t.Context(), script)
	must(t, err)
	if got := strings.TrimSpace(res.Stdout); got != want {
		t.Errorf("%s\n got %q %s\nwant %q", script, got, res.Stderr, want)
	}
	return res.Notices
}

func TestSandboxOutlivesItsPod(t *testing.T) {
	t.Parallel()
	s, ctx := newSpace(t), t.Context()
	s.provide(t, 2)
	elsewhere := func() hutch.Config {
		cfg := s.config(t)
		cfg.Name = "Lasting one"
		return cfg
	}
	cfg := elsewhere()
	cfg.Env, cfg.Volumes = map[string]string{"SET": "once"}, []string{"data:/data"}
	box := testbox.Open(t, cfg)
	const look = "echo $SET $STATE $(cat ~/a /workspace/b /data/c)"
	run(t, box, "STATE=kept; echo a >~/a; echo b >/workspace/b; echo c >/data/c", "")

	pod := podOf(t, box)
	command(t, fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, pod),
		"kubectl", "create", "--raw", "/api/v1/namespaces/"+s.name+"/pods/"+pod+"/eviction", "--filename", "-")
	s.kubectl(t, "wait", "pod/"+pod, "--for", "delete", "--timeout", patience.String())
	if _, err := hutch.GC(ctx, elsewhere(), hutch.GCOptions{OlderThan: time.Nanosecond}); err != nil {
		t.Fatal(err)
	}
	other := testbox.Open(t, elsewhere())
	contains(t, run(t, other, look, "once kept a b c"), "started again")
	run(t, box, look, "once kept a b c")

	cfg = elsewhere()
	cfg.Memory = 256 << 20
	if _, err := hutch.Open(ctx, cfg); !errors.Is(err, hutch.ErrChanged) {
		t.Errorf("a new limit: %v; want ErrChanged", err)
	}
	cfg.Recreate = true
	run(t, testbox.Open(t, cfg), look, "once a b c")
	run(t, other, look, "once a b c")
	if all, err := hutch.List(ctx, elsewhere()); err != nil || len(all) != 1 || all[0].State != "running" || all[0].Container == pod {
		t.Errorf("after Recreate, the list is %+v, %v", all, err)
	}

	must(t, hutch.Purge(ctx, elsewhere()))
	s.kubectl(t, "delete", "persistentvolumeclaim", "data")
	s.empty(t)
}

func TestMachinesRaceToOneSandbox(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	named := func() hutch.Config {
		cfg := s.config(t)
		cfg.Name, cfg.Persist = "shared", new(false)
		return cfg
	}
	boxes := make([]*hutch.Sandbox, 3)
	errs := make([]error, len(boxes))
	var opening sync.WaitGroup
	for i := range boxes {
		opening.Go(func() { boxes[i], errs[i] = hutch.Open(t.Context(), named()) })
	}
	opening.Wait()
	must(t, errors.Join(errs...))
	for i, box := range boxes {
		defer box.Close()
		run(t, box, "echo $((++OPENED))", fmt.Sprint(i+1))
	}

	// A machine dies holding the lock, and the pod is deleted.
	pod := podOf(t, boxes[0])
	record, _, _ := strings.Cut(pod, ".")
	s.apply(t, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: `+record+`}, spec: {holderIdentity: dead}}`)
	s.kubectl(t, "delete", "pod", pod)
	contains(t, run(t, boxes[1], "echo ${OPENED-none}", "none"), "its files, sessions and processes are gone")
	_, err := hutch.Remove(t.Context(), named())
	must(t, err)
	s.empty(t)
}

// relay stands between a client and the API server, as a load balancer does.
type relay struct {
	mu    sync.Mutex
	conns []net.Conn
	down  bool
}

func (s space) behindRelay(t *testing.T) (space, *relay) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &relay{}
	t.Cleanup(func() { l.Close(); r.set(true) })
	go func() {
		for in, err := l.Accept(); err == nil; in, err = l.Accept() {
			out, err := net.Dial("tcp", apiAddress)
			r.mu.Lock()
			if err != nil {
				in.Close()
			} else if r.down {
				in.Close()
				out.Close()
			} else {
				r.conns = append(r.conns, in, out)
				go func() { io.Copy(in, out); in.Close() }()
				go func() { io.Copy(out, in); out.Close() }()
			}
			r.mu.Unlock()
		}
	}()
	config := strings.Replace(readFile(t, s.kubeconfig), strings.TrimSuffix(apiAddress, ":443"), l.Addr().String(), 1)
	s.kubeconfig += "-relayed"
	must(t, os.WriteFile(s.kubeconfig, []byte(config), 0o600))
	return s, r
}

// set drops every connection, and says whether to refuse new ones.
func (r *relay) set(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		conn.Close()
	}
	r.conns, r.down = nil, down
}

func TestDroppedStream(t *testing.T) {
	t.Parallel()
	s, relay := newSpace(t).behindRelay(t)
	var requests atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer upstream.Close()
	host := fmt.Sprint("allowed.test:", upstream.Listener.Addr().(*net.TCPAddr).Port)
	cfg := s.config(t)
	cfg.Network, cfg.Kubernetes.AcceptUnenforcedNetwork = hutch.NetworkProxy, true
	cfg.Egress = hutch.Egress{Allow: []string{host}, AllowPrivate: []string{"127.0.0.1"}, Hosts: map[string]string{"allowed.test": "127.0.0.1"}}
	box := testbox.Open(t, cfg)
	run(t, box, "STATE=kept; echo file >/tmp/file", "")
	job, err := box.Start(t.Context(), hutch.Command{Script: "until [ -e /tmp/done ]; do curl -s http://" + host + "; sleep 1; done; exit 7"})
	must(t, err)

	// Longer than a throwaway waits on other engines.
	relay.set(true)
	time.Sleep(5 * time.Second)
	if _, err := box.Run(t.Context(), "true"); !errors.As(err, new(*hutch.EngineError)) {
		t.Errorf("with the cluster out of reach: %v; want an EngineError", err)
	}
	before := requests.Load()
	relay.set(false)
	testenv.Eventually(t, "the job has its way out again, with no call made", func() bool { return requests.Load() > before })

	if notices := run(t, box, "echo $STATE $(cat /tmp/file); touch /tmp/done", "kept file"); strings.Contains(fmt.Sprint(notices), "gone") {
		t.Errorf("notices: %q", notices)
	}
	status, err := job.Wait(t.Context())
	if err != nil || status.ExitCode != 7 {
		t.Errorf("the job ended with %+v, %v", status, err)
	}
}
