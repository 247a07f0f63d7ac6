package sandbox

import "testing"

// The in-memory engine stands in for SELinux.
func TestADirectoryThatSELinuxClosesIsRefusedWithTheRemedy(t *testing.T) {
	w := newWorld(t)
	w.SELinux, w.Denial = true, "permission denied"
	c := w.config("box")
	c.MountCWD, c.HostDir = new(true), t.TempDir()
	_, err := w.openIn(w.Client(), c)
	w.contains(err, c.HostDir+":/workspace:z")
	w.equal("sandboxes", w.names(), []string(nil))

	// The remedy takes the place of the plain mount.
	w.Denial, c.Settings.Volumes = "", []string{c.HostDir + ":/workspace:z"}
	w.equal("where the directory is", w.open(c).Conn().Record.HostDirMount, "/workspace")
}
