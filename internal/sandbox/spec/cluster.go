package spec

import (
	"errors"
	"fmt"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
)

// CheckCluster refuses each of the normalized settings that a pod cannot have.
func (s Settings) CheckCluster(h Host) error {
	var refused []error
	refuse := func(stated bool, key, why string) {
		if stated {
			refused = append(refused, fmt.Errorf("%s: %w on Kubernetes, %s", key, errors.ErrUnsupported, why))
		}
	}
	const noHost = "where a pod cannot see this machine's files; leave it out, and copy them in with hutch cp"
	refuse(value(s.HostDir) != "", "mount_cwd", noHost)
	refuse(len(s.CredentialFiles) > 0, "credential_files", noHost)
	refuse(len(s.ReadOnlyDirs) > 0, "read_only_dirs", noHost)
	for _, text := range s.Volumes {
		m, err := runflags.ParseVolume(text, h.Host)
		key := fmt.Sprintf("volumes: %q", text)
		refuse(err == nil && m.Kind == engine.Bind, key, noHost)
		refuse(err == nil && m.Kind != engine.Bind && len(m.Options) > 0, key, "where the only option is ro; leave the others out")
	}
	refuse(s.PersistDir != "", "persist_dir", "where the files are kept on a volume claim; leave it out")
	refuse(value(s.HostUser), "host_user", "where no file is this machine's; leave it out")
	refuse(value(s.SnapCompat), "snap_compat", "which is not Docker's snap; leave it out")
	refuse(len(s.ExtraArgs) > 0, "extra_args", "which takes no docker run flags; leave them out")
	refuse(s.PIDs > 0, "pids", "where that limit is the node's podPidsLimit; leave it out")
	return errors.Join(refused...)
}
