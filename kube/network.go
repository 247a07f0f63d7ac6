package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/shell"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A pod counts as cut off if three things hold. A policy isolates it and none
// opens it again. An address is known that a pod under no policy can reach. And
// the pod itself, before anything of the user's runs in it, cannot reach that.
//
// A witness is the short-lived pod, under no policy, that finds such an address.

const (
	policyName  = "hutch-closed"
	witnessName = "hutch-witness" // the ConfigMap with what a pod under no policy reached
	witnessLife = time.Hour
)

func unenforced(why string) error {
	return fmt.Errorf("the sandbox cannot be cut off from the network, so it was not started: %s; mend that, or set kubernetes.accept_unenforced_network", why)
}

type policy struct {
	Metadata metadata
	Spec     struct {
		PodSelector     meta.LabelSelector
		PolicyTypes     []string
		Ingress, Egress []any
	}
}

func (p policy) selects(pod map[string]string) bool {
	selector, err := meta.LabelSelectorAsSelector(&p.Spec.PodSelector)
	return err != nil || selector.Matches(labels.Set(pod))
}

func (p policy) isolates(direction string) bool {
	return slices.Contains(p.Spec.PolicyTypes, direction)
}

// checkPolicies makes the deny-all policy if there is none. Policies add up, so
// unless the pod is unchecked it refuses any that would open it again.
func (c *cluster) checkPolicies(ctx context.Context, pod map[string]string, unchecked bool) error {
	all, err := list[policy](ctx, c.client, policies, nil, nil)
	if err != nil {
		return fmt.Errorf("cannot read the network policies: %w", err)
	}
	var in, out bool
	for _, p := range all {
		if !p.selects(pod) {
			continue
		}
		in, out = in || p.isolates("Ingress"), out || p.isolates("Egress")
		if !unchecked && (p.isolates("Ingress") && len(p.Spec.Ingress) > 0 || p.isolates("Egress") && len(p.Spec.Egress) > 0) {
			return unenforced(fmt.Sprintf("the NetworkPolicy %s lets traffic through, and must leave out pods with the label %s=closed", p.Metadata.Name, labelNetwork))
		}
	}
	if in && out {
		return nil
	} else if slices.ContainsFunc(all, func(p policy) bool { return p.Metadata.Name == policyName }) {
		return fmt.Errorf("the NetworkPolicy %s no longer denies everything; delete it, and apply hutch's deploy/sandboxes.yaml", policyName)
	}
	err = c.create(ctx, policies, object{
		"metadata": object{"name": policyName, "labels": object{labelManager: "hutch"}},
		"spec":     object{"podSelector": object{"matchLabels": object{labelNetwork: "closed"}}, "policyTypes": []string{"Ingress", "Egress"}},
	}, nil)
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("the namespace lacks the NetworkPolicy %s, and these credentials cannot make it; apply hutch's deploy/sandboxes.yaml", policyName)
	}
	return unless(engine.ErrConflict, err)
}

// wakeIfCutOff allows some seconds for a policy to catch up with a new pod.
func wakeIfCutOff(targets []string) string {
	return fmt.Sprintf("for try in 1 2 3 4 5; do %s && %s && exit; sleep 1; done; exit 1", unreachable(targets), wake)
}

// unreachable is a command that succeeds if none of the addresses answers.
func unreachable(addresses []string) string {
	command := wire.Program + " unreachable"
	for _, address := range addresses {
		command += " " + shell.Quote(address)
	}
	return command
}

// parseReached reads the output of that command.
func parseReached(output string) (addresses []string) {
	for line := range strings.Lines(output) {
		if address, err := netip.ParseAddrPort(strings.TrimSpace(strings.TrimPrefix(line, "reached "))); err == nil && address.Addr().Zone() == "" {
			addresses = append(addresses, address.String())
		}
	}
	return addresses
}

// A deliverFunc copies the guest for an image into a pod, and runs a script there.
type deliverFunc func(id string, image *engine.Image, then string) (output string, err error)

// witnessing keeps sandboxes that start together from each starting a witness.
var witnessing sync.Map // endpoint to chan struct{}

// reachable returns the addresses of the API server that a pod can reach unless
// a policy stops it. A firewall may hide them all, and failing to reach one
// would then prove nothing.
func (c *cluster) reachable(ctx context.Context, s shape, found *report, deliver deliverFunc) ([]string, error) {
	turn, _ := witnessing.LoadOrStore(c.endpoint, make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	var known record
	if err := c.get(ctx, records, witnessName, &known); err != nil && !absent(err) {
		return nil, err
	}
	if targets := parseReached(known.Data["reached"]); targets != nil && time.Since(known.Metadata.CreationTimestamp) < witnessLife {
		return targets, nil
	}
	targets, err := c.witness(ctx, s, c.apiAddresses(ctx, found), deliver)
	if err != nil {
		return nil, err
	}
	if known.Metadata.UID != "" {
		c.delete(ctx, records, witnessName, only(known.Metadata), nil)
	}
	c.create(ctx, records, object{
		"metadata": object{"name": witnessName, "labels": object{labelManager: "hutch"}},
		"data":     object{"version": recordVersion, "reached": strings.Join(targets, "\n")},
	}, nil)
	return targets, nil
}

// apiAddresses are the API's service, and the address that it advertises.
func (c *cluster) apiAddresses(ctx context.Context, found *report) []string {
	var api struct {
		ServerAddressByClientCIDRs []struct{ ServerAddress string }
	}
	c.do(ctx, request{method: http.MethodGet, path: "api"}, &api)
	lines := found.api
	for _, entry := range api.ServerAddressByClientCIDRs {
		lines += "\n" + entry.ServerAddress
	}
	return parseReached(lines)
}

// witness returns those of the addresses that a pod like s reaches when hutch's
// policies leave it alone.
func (c *cluster) witness(ctx context.Context, s shape, addresses []string, deliver deliverFunc) ([]string, error) {
	r := &record{Data: map[string]string{"id": newID(witnessName)}}
	all, err := list[policy](ctx, c.client, policies, nil, nil)
	if err != nil {
		return nil, err
	}
	// Where the namespace denies by default, no pod can be a witness.
	if len(addresses) > 0 && slices.ContainsFunc(all, func(p policy) bool { return p.selects(r.labels()) && p.isolates("Egress") }) {
		return addresses, nil
	}
	s.Mounts = slices.DeleteFunc(slices.Clone(s.Mounts), func(m mount) bool { return m.Claim != "" })
	s.Own, s.Reused = "", false
	defer c.abandon(ctx, r.id())
	found, err := c.launch(ctx, r.id(), s, r.labels())
	if err != nil {
		return nil, fmt.Errorf("cannot check the network: %w", err)
	}
	output, err := deliver(r.id(), &found.image, unreachable(addresses))
	reached := slices.DeleteFunc(parseReached(output), func(a string) bool { return !slices.Contains(addresses, a) })
	if len(reached) > 0 {
		return reached, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot check the network: %w", err)
	}
	return nil, unenforced(fmt.Sprintf("even a pod under no policy cannot reach the API server (%s), so nothing shows that policies are enforced", strings.Join(addresses, ", ")))
}
