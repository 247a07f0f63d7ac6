//go:build kubernetes

package kube_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

const reachAPI = "curl --noproxy '*' --silent --insecure --connect-timeout 2 --output /dev/null https://" + apiAddress + "; echo $?"

func TestUnenforcedNetwork(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	cfg := s.config(t)
	cfg.Network = hutch.NetworkNone
	refused(t, cfg, "does not enforce NetworkPolicy", "kubernetes.accept_unenforced_network")
	s.empty(t)

	cfg.Kubernetes.AcceptUnenforcedNetwork = true
	box := testbox.Open(t, cfg)
	contains(t, box.Notices(), "nothing has checked")
	testbox.Want(t, box, reachAPI, "0")
}

func TestEnforcedNetwork(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	s.enforce(t)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "hello") }))
	defer upstream.Close()
	host := fmt.Sprint("allowed.test:", upstream.Listener.Addr().(*net.TCPAddr).Port)

	cfg := s.config(t)
	cfg.Network = hutch.NetworkProxy
	cfg.Egress = hutch.Egress{Allow: []string{host}, AllowPrivate: []string{"127.0.0.1"}, Hosts: map[string]string{"allowed.test": "127.0.0.1"}}
	box := testbox.Open(t, cfg)
	testbox.Want(t, box, reachAPI, "28")
	testbox.Want(t, box, "curl -sS http://"+host+"; curl -sS --noproxy '*' http://"+host, "hellohello")

	s.apply(t, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns-for-all},
 spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}}`)
	refused(t, cfg, "NetworkPolicy dns-for-all lets traffic through")
}

func TestMissingPolicy(t *testing.T) {
	t.Parallel()
	s := newSpace(t)
	s.kubectl(t, "delete", "networkpolicy", "hutch-closed")
	cfg := s.config(t)
	cfg.Image, cfg.Network, cfg.Kubernetes.AcceptUnenforcedNetwork = testenv.Busybox, hutch.NetworkNone, true
	refused(t, cfg, "lacks the NetworkPolicy hutch-closed")

	cfg.Kubernetes.Kubeconfig, cfg.Kubernetes.Namespace = os.Getenv("KUBECONFIG"), s.name
	testbox.Open(t, cfg)
	contains(t, s.kubectl(t, "get", "networkpolicy", "hutch-closed", "--output", "jsonpath={.spec}"),
		`{"podSelector":{"matchLabels":{"hutch.network":"closed"}},"policyTypes":["Ingress","Egress"]}`)
}

// This one affects every pod, so it runs alone.
func TestHiddenAPIServerProvesNothing(t *testing.T) {
	s := newSpace(t)
	firewall(t, s.name, `chain input { type filter hook input priority 0; iifname hutch0 tcp dport 443 reject; }`)
	cfg := s.config(t)
	cfg.Image, cfg.Network = testenv.Busybox, hutch.NetworkNone
	refused(t, cfg, "nothing shows that policies are enforced")
}
