package kube

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

const runDirSize = 256 << 20

// A shape is all that it takes to make a container's pod again. It is stored in
// the record, so its keys never change.
type shape struct {
	Image     string            `json:"image"`
	Command   []string          `json:"command"`
	Throwaway bool              `json:"throwaway,omitzero"`
	CPUs      float64           `json:"cpus,omitzero"`
	Memory    int64             `json:"memory,omitzero"`
	Disk      int64             `json:"disk,omitzero"`
	ShmSize   int64             `json:"shm_size,omitzero"`
	Mounts    []mount           `json:"mounts"`
	CapAdd    []string          `json:"cap_add"`
	Sysctls   map[string]string `json:"sysctls,omitzero"`
	// Setuid gives the runtime's default capabilities, and lets programs gain them. Seed gives
	// Own the files that it covers in the image.
	Setuid  bool   `json:"setuid,omitzero"`
	Seed    bool   `json:"seed,omitzero"`
	Runtime string `json:"runtime,omitzero"`

	// Closed puts the pod under the deny-all policy. Unchecked skips the check
	// that the cluster enforces it.
	Closed    bool `json:"closed,omitzero"`
	Unchecked bool `json:"unchecked,omitzero"`

	// Own is the claim with /root and /workspace. Reused says that it is older
	// than the container, so that another pod may have it.
	Own    string `json:"own,omitzero"`
	Reused bool   `json:"reused,omitzero"`

	PullSecrets  []string          `json:"pull_secrets,omitzero"`
	NodeSelector map[string]string `json:"node_selector,omitzero"`
	Tolerations  []string          `json:"tolerations,omitzero"`
}

type mount struct {
	Kind     engine.MountKind `json:"kind"`
	Target   string           `json:"target"`
	Claim    string           `json:"claim,omitzero"`
	Dir      string           `json:"dir,omitzero"` // within the claim
	Size     int64            `json:"size,omitzero"`
	ReadOnly bool             `json:"read_only,omitzero"`
}

// shapeOf counts on spec.Settings.CheckCluster to have refused the settings
// behind the fields that it does not read.
func (c *cluster) shapeOf(spec engine.Spec) (shape, error) {
	s := shape{
		Image: spec.Image, Command: append(spec.Entrypoint, spec.Cmd...), Throwaway: spec.AutoRemove,
		CPUs: spec.Limits.CPUs, Memory: spec.Limits.Memory, Disk: spec.Disk, ShmSize: spec.ShmSize,
		CapAdd: spec.CapAdd, Sysctls: spec.Sysctls, Runtime: spec.Runtime, Setuid: !slices.Contains(spec.SecurityOpt, "no-new-privileges"),
		Closed: spec.Network == "none", Unchecked: spec.Network == "none" && c.settings.AcceptUnenforcedNetwork,
		PullSecrets: c.settings.PullSecrets, NodeSelector: c.settings.NodeSelector, Tolerations: c.settings.Tolerations,
	}
	for _, from := range spec.Mounts {
		m := mount{Kind: from.Kind, Target: from.Target, ReadOnly: from.ReadOnly}
		if from.Kind == engine.Bind {
			return s, fmt.Errorf("%w: Kubernetes cannot %s", errors.ErrUnsupported, "mount this machine's "+from.Source)
		}
		m.Claim, m.Dir = claimOf(from.Source)
		if m.Dir != "" {
			s.Own, s.Seed = m.Claim, true
		}
		if m.Target == wire.RunDir {
			m.Size = runDirSize
		}
		s.Mounts = append(s.Mounts, m)
	}
	return s, nil
}

// claimOf finds a named volume. A sandbox's own two share a claim, because a
// cloud's nodes can attach only a few dozen disks each.
func claimOf(volume string) (claim, dir string) {
	if parts := regexp.MustCompile(`^(hutch-.+-[0-9a-f]{24})-(home|workspace)$`).FindStringSubmatch(volume); parts != nil {
		return parts[1], parts[2]
	}
	return volume, ""
}

// makeClaims makes the volume claims that are missing, and reports whether s.Own was there.
func (c *cluster) makeClaims(ctx context.Context, s shape) (reused bool, err error) {
	seen := map[string]bool{"": true}
	for _, m := range s.Mounts {
		if seen[m.Claim] {
			continue
		}
		seen[m.Claim] = true
		// The claim is looked up first, because a full quota refuses even a claim that exists.
		if err = c.get(ctx, claims, m.Claim, nil); err == nil {
			reused = reused || m.Claim == s.Own
		} else if absent(err) {
			err = unless(engine.ErrConflict, c.makeClaim(ctx, m.Claim))
		}
		if err != nil {
			return false, fmt.Errorf("the volume claim for %s: %w", m.Target, err)
		}
	}
	return reused, nil
}

func (c *cluster) makeClaim(ctx context.Context, name string) error {
	spec := object{"accessModes": []string{"ReadWriteOnce"}, "resources": object{"requests": object{"storage": quantity(c.settings.VolumeSize)}}}
	if c.settings.StorageClass != "" {
		spec["storageClassName"] = c.settings.StorageClass
	}
	return c.create(ctx, claims, object{"metadata": object{"name": name, "labels": object{labelManager: "hutch"}}, "spec": spec}, nil)
}

func quantity(n int64) string {
	if n%(1<<20) == 0 {
		return strconv.FormatInt(n>>20, 10) + "Mi"
	}
	return strconv.FormatInt(n, 10)
}

func parseTolerations(texts []string) (all []object, err error) {
	for _, text := range texts {
		taint, effect, hasEffect := strings.Cut(text, ":")
		key, value, hasValue := strings.Cut(taint, "=")
		t := object{"key": key, "operator": "Exists"}
		if hasValue {
			t["operator"], t["value"] = "Equal", value
		}
		for _, known := range []string{"NoSchedule", "PreferNoSchedule", "NoExecute"} {
			if strings.EqualFold(effect, known) {
				t["effect"] = known
			}
		}
		if key == "" || hasEffect && t["effect"] == nil {
			return nil, fmt.Errorf("kubernetes.tolerations: %q is not a taint; write KEY[=VALUE][:EFFECT], where EFFECT is NoSchedule, PreferNoSchedule or NoExecute", text)
		}
		all = append(all, t)
	}
	return all, nil
}
