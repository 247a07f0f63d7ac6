package kube

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// The names of a pod's containers.
const (
	probeContainer   = "image"
	seedContainer    = "seed"
	sandboxContainer = "sandbox"
)

// serviceVariables are given to every container, even with service links off.
// They can only be emptied.
var serviceVariables = []string{
	"KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_SERVICE_PORT_HTTPS", "KUBERNETES_PORT",
	"KUBERNETES_PORT_443_TCP", "KUBERNETES_PORT_443_TCP_ADDR", "KUBERNETES_PORT_443_TCP_PORT", "KUBERNETES_PORT_443_TCP_PROTO",
}

// podLabels are those of the record, and what policies and affinity select by.
func (s shape) podLabels(r *record) map[string]string {
	labels := r.labels()
	labels[labelNetwork] = "open"
	if s.Closed {
		labels[labelNetwork] = "closed"
	}
	if s.Own != "" {
		labels[labelClaim] = s.Own
	}
	return labels
}

// manifest is the pod of a container.
func (s shape) manifest(id string, labels map[string]string) object {
	var env, secrets, sysctls []object
	for _, name := range serviceVariables {
		env = append(env, object{"name": name, "value": ""})
	}
	for _, name := range s.PullSecrets {
		secrets = append(secrets, object{"name": name})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Sysctls)) {
		sysctls = append(sysctls, object{"name": name, "value": s.Sysctls[name]})
	}
	volumes, mounts := s.volumes(labels[labelID])
	tolerations, _ := parseTolerations(s.Tolerations)

	probe := s.container(probeContainer, probeScript, nil)
	probe["terminationMessagePolicy"] = "FallbackToLogsOnError"
	sandbox := s.container(sandboxContainer, s.waitScript(), s.CapAdd)
	sandbox["env"], sandbox["volumeMounts"], sandbox["workingDir"] = env, mounts, "/"
	maps.Copy(sandbox["securityContext"].(object), object{"runAsUser": 0, "runAsGroup": 0, "allowPrivilegeEscalation": s.Setuid})
	if s.Setuid {
		// The runtime's defaults stand for Docker's. The baseline Pod Security level would refuse NET_RAW by name.
		delete(sandbox["securityContext"].(object), "capabilities")
	}
	first := []object{probe}
	if s.Seed {
		first = append(first, s.seeder(mounts))
	}
	spec := object{
		"initContainers": first, "containers": []object{sandbox}, "volumes": volumes,
		"restartPolicy": "Never", "terminationGracePeriodSeconds": 10, "hostname": labels[labelID],
		"automountServiceAccountToken": false, "enableServiceLinks": false,
		"securityContext":  object{"seccompProfile": object{"type": "RuntimeDefault"}, "sysctls": sysctls},
		"imagePullSecrets": secrets, "nodeSelector": s.NodeSelector, "tolerations": tolerations,
	}
	if s.Runtime != "" {
		spec["runtimeClassName"] = s.Runtime
	}
	if s.Closed {
		spec["dnsPolicy"], spec["dnsConfig"] = "None", object{"nameservers": []string{"127.0.0.1"}}
	}
	if s.Reused {
		// A claim is attached to one node at a time. With no other pod on it, any node will do.
		beside := object{"labelSelector": object{"matchLabels": object{labelClaim: s.Own}}, "topologyKey": "kubernetes.io/hostname"}
		spec["affinity"] = object{"podAffinity": object{"requiredDuringSchedulingIgnoredDuringExecution": []object{beside}}}
	}
	// A mesh's sidecar would be a way round the policy.
	annotations := object{"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
	return object{"metadata": object{"name": id, "labels": labels, "annotations": annotations}, "spec": spec}
}

func (s shape) container(name, script string, capabilities []string) object {
	limits := object{}
	if s.CPUs > 0 {
		limits["cpu"] = fmt.Sprintf("%.0fm", math.Round(s.CPUs*1000))
	}
	if s.Memory > 0 {
		limits["memory"] = quantity(s.Memory)
	}
	if s.Disk > 0 {
		limits["ephemeral-storage"] = quantity(s.Disk)
	}
	return object{
		"name": name, "image": s.Image, "imagePullPolicy": "IfNotPresent", "resources": object{"limits": limits},
		// Kubernetes expands $(NAME) in a command, and reads $$ as $.
		"command":         []string{"sh", "-c", strings.ReplaceAll(script, "$", "$$")},
		"securityContext": object{"allowPrivilegeEscalation": false, "capabilities": object{"drop": []string{"ALL"}, "add": capabilities}},
	}
}

// volumes adds the guest's own directories to the mounts. The sessions are kept
// beside the persistent files, if there are any, and so outlast the pod.
func (s shape) volumes(unique string) (volumes, mounts []object) {
	sessions := mount{Kind: engine.Volume, Target: wire.VarDir}
	if s.Own != "" {
		sessions.Claim, sessions.Dir = s.Own, "sessions/"+unique
	}
	all := append([]mount{{Kind: engine.Volume, Target: wire.Root}, sessions}, s.Mounts...)
	if s.ShmSize > 0 && !slices.ContainsFunc(all, func(m mount) bool { return m.Target == "/dev/shm" }) {
		all = append(all, mount{Kind: engine.Tmpfs, Target: "/dev/shm", Size: s.ShmSize})
	}
	for _, m := range all {
		// A pod that lists a claim twice never starts.
		i := slices.IndexFunc(all, func(other mount) bool { return other == m || m.Claim != "" && other.Claim == m.Claim })
		name := fmt.Sprint("v", i)
		if all[i] == m {
			volumes = append(volumes, m.volume(name))
		}
		mounts = append(mounts, object{"name": name, "mountPath": m.Target, "subPath": m.Dir, "readOnly": m.ReadOnly})
	}
	return volumes, mounts
}

func (m mount) volume(name string) object {
	if m.Claim != "" {
		return object{"name": name, "persistentVolumeClaim": object{"claimName": m.Claim}}
	}
	dir := object{}
	if m.Kind == engine.Tmpfs {
		dir["medium"] = "Memory"
	}
	if m.Size > 0 {
		dir["sizeLimit"] = quantity(m.Size)
	}
	return object{"name": name, "emptyDir": dir}
}
