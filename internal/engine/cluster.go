package engine

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"
)

// A Cluster is an engine whose clients share no disk, and whose images can be
// seen only from inside a container. Its Image is a blank with no ID.
type Cluster interface {
	Engine
	// Boot is CopyIn and Start in one, for an archive that depends on the image.
	Boot(ctx context.Context, id, dir string, archive func(*Image) (io.Reader, error)) (notices []string, err error)
	// Relabel changes some of a container's labels.
	Relabel(ctx context.Context, id string, labels map[string]string) error
	// Lock keeps out the other clients that lock the same name, until unlock is
	// called or this process dies. The context held derives from ctx, and is
	// cancelled with a cause before another client could take the lock.
	Lock(ctx context.Context, name string) (held context.Context, unlock func(), err error)
	// Locked reports whether a live client holds the lock called name.
	Locked(ctx context.Context, name string) (bool, error)
}

// ClusterScheme starts the endpoint of a cluster.
const ClusterScheme = "kubernetes:"

// IsCluster reports whether an endpoint is for DialCluster.
func IsCluster(endpoint string) bool { return strings.HasPrefix(endpoint, ClusterScheme) }

// ClusterOptions say which cluster to use, and how.
type ClusterOptions struct {
	// Endpoint, if set, stands in for Kubeconfig, Context and Namespace.
	Endpoint string
	// Waiting, if set, hears why a container is slow to start.
	Waiting func(reason string)
	ClusterSettings
}

// ClusterSettings is hutch.Kubernetes.
type ClusterSettings struct {
	Kubeconfig, Context, Namespace string

	PullSecrets             []string
	NodeSelector            map[string]string
	Tolerations             []string
	StorageClass            string
	VolumeSize              int64
	StartTimeout            time.Duration
	AcceptUnenforcedNetwork bool
}

// DialCluster is replaced by package kube, so that only the programs that
// import it link a Kubernetes client.
var DialCluster = func(context.Context, ClusterOptions) (Engine, error) {
	return nil, errors.New(`this program was built without Kubernetes; add import _ "github.com/hutch-sandbox/hutch/kube"`)
}
