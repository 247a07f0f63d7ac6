package hutch

import (
	"context"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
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

func (c Config) onCluster() bool {
	return strings.EqualFold(c.Engine, "kubernetes") || c.Engine == "" && engine.IsCluster(c.Endpoint)
}

func (c Config) dialCluster(ctx context.Context, m *sandbox.Manager) (engine.Engine, error) {
	return engine.DialCluster(ctx, engine.ClusterOptions{
		Endpoint: c.Endpoint, ClusterSettings: engine.ClusterSettings(c.Kubernetes),
		Waiting: func(reason string) { m.Progress(reason, 0, 0) },
	})
}

// keepConnected mends box's stream whenever a cluster drops it, without waiting
// for the next call: a throwaway ends when it has no stream, and a job behind
// the proxy has no way out. It ends with the stream, or soon after.
func (s *Sandbox) keepConnected(box *sandbox.Box) {
	if !s.config.onCluster() {
		return
	}
	wanted := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return !s.closed && s.box == box
	}
	go func() {
		<-box.Link.Done()
		next := s.manager.Reattach(box, wanted)
		if next == nil {
			return
		}
		unused := next
		if release, err := s.takeTurn(context.Background()); err == nil {
			s.mu.Lock()
			if s.box == box {
				s.box, unused = next, box
				s.keepConnected(next)
			}
			s.mu.Unlock()
			release()
		}
		unused.Link.Close()
	}()
}
