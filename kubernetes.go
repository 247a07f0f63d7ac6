package hutch

import (
	"time"
)

// Kubernetes is the settings of the engine "kubernetes", which a program gets
// by importing [github.com/hutch-sandbox/hutch/kube]. A sandbox keeps those that
// shape its pod until [Config.Recreate].
type Kubernetes struct {
	// Kubeconfig, Context and Namespace default to what kubectl would use. In
	// a pod, that is its service account and its namespace.
	Kubeconfig, Context, Namespace string

	// PullSecrets names secrets in the namespace that hold registry logins.
	PullSecrets []string
	// NodeSelector is the labels that a sandbox's node must have.
	NodeSelector map[string]string
	// Tolerations are written as taints are: "KEY[=VALUE][:EFFECT]".
	Tolerations []string
	// StorageClass and VolumeSize are for the volume claims that hutch makes.
	// The defaults are the cluster's class and 10 GiB.
	StorageClass string
	VolumeSize   int64
	// StartTimeout is how long a pod may be held up, for lack of room or by a
	// fault, before the cluster's reason is returned. A pull in progress does not
	// count. The default is 15 seconds; a cluster that adds nodes needs minutes.
	StartTimeout time.Duration
	// AcceptUnenforcedNetwork starts a NetworkNone or NetworkProxy sandbox
	// without checking that the cluster has really cut it off.
	AcceptUnenforcedNetwork bool
}
