package lifecycle

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// testdata/v1 is what the first release stores for a sandbox named "old" that has
// a snapshot, and whose restore was cut short. Every later release must open it,
// so neither those files nor the paths below ever change.
type stored struct {
	hutch.Config
	engine    testenv.Engine
	id, scope string
	key       string // of the sandbox on its engine
}

func newStored(t *testing.T, e testenv.Engine) *stored {
	cfg := bare(config(t, e, "old"))
	identity, endpoint := spec.Identity{Home: cfg.Home, Name: cfg.Name}, sha256.Sum256([]byte(e.Endpoint))
	return &stored{cfg, e, identity.ID(), identity.Scope(), fmt.Sprintf("%s.%x", identity.ID(), endpoint[:6])}
}

func (s *stored) files() string { return filepath.Join(s.Home, "sandboxes", s.id) }

// fixture returns a file of version 1, or one that claims to be of a later version.
func (s *stored) fixture(t *testing.T, name string, newer bool) string {
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name))
	must(t, err)
	text := strings.NewReplacer("$FILES", s.files(), "$SCOPE", s.scope, "$ARCH", runtime.GOARCH).Replace(string(data))
	if newer {
		text = strings.Replace(strings.Replace(text, `"hutch.version":"1"`, `"hutch.version":"2"`, 1), `{"version":1,`, `{"version":99,`, 1)
	}
	return text
}

func (s *stored) putRecord(t *testing.T, newer bool) string {
	return write(t, s.Home, "records/"+s.key+".json", s.fixture(t, "record.json", newer))
}

func (s *stored) putArchives(t *testing.T, kind, dir string, newer bool) {
	for _, name := range []string{kind + ".json", "root.tar", "workspace.tar"} {
		write(t, filepath.Join(s.Home, dir), name, s.fixture(t, kind+"/"+name, newer))
	}
}

func (s *stored) putCarry(t *testing.T, newer bool) {
	s.putArchives(t, "carry", "carried/"+s.key+".d/gvkzrjte6psv", newer)
}

func (s *stored) putSnapshot(t *testing.T, newer bool) {
	s.putArchives(t, "snapshot", "snapshots/"+s.scope+"/i4cykwa6hn7s", newer)
}

// putContainer makes the sandbox's container, with no guest in it yet.
func (s *stored) putContainer(t *testing.T, newerLabels, newerSessions bool) string {
	args := []string{"create", "--name", "hutch-" + s.id, "--network", "none", "--tmpfs", "/.hutch/run", "--entrypoint", "/.hutch/guest"}
	var labels map[string]string
	must(t, json.Unmarshal([]byte(s.fixture(t, "labels.json", newerLabels)), &labels))
	for name, value := range labels {
		args = append(args, "--label", name+"="+value)
	}
	for dir, target := range map[string]string{"home": "/root", "workspace": "/workspace"} {
		args = append(args, "--volume", filepath.Dir(write(t, s.files(), dir+"/half-restored", ""))+":"+target)
	}
	container, root := s.engine.CLI(t, append(args, testenv.Debian, "serve")...), t.TempDir()
	write(t, root, ".hutch/var/sessions.json", s.fixture(t, "sessions.json", newerSessions))
	s.engine.CLI(t, "cp", filepath.Join(root, ".hutch"), container+":/")
	return container
}

func TestVersion1Opens(t *testing.T) {
	s := newStored(t, onDocker(t))
	container := s.putContainer(t, false, false)
	s.engine.CLI(t, "commit", container, "hutch-snapshot-"+s.scope+":i4cykwa6hn7s")
	info := inspect(t, s.Config)
	equal(t, "from the labels alone", fmt.Sprintln(info.Name, info.Image, info.Network, info.Files, info.Workdir, info.IdleTimeout, info.Env),
		"old hutch-test:debian none "+s.files()+" /etc 1h0m0s [EXTRA SETTING]\n")

	s.putRecord(t, false)
	s.putCarry(t, false)
	s.putSnapshot(t, false)
	box := testbox.Open(t, s.Config)
	equal(t, "the container", containerOf(t, box), container)
	const session = "echo $PWD $STATE $(greet) $(umask) $EXTRA $SETTING; ll; cat /root/* /workspace/*"
	contains(t, run(t, box, session, "/var saved hi 0027 1 record\nlong\n"+bothFiles), "put back as they were")
	must(t, box.Restore(t.Context(), "first"))
	run(t, box, session, "/var saved hi 0027 1 record\nlong\nsnapshot\na-file-in-flight")
}

func TestANewerVersionIsRefused(t *testing.T) {
	s, ctx := newStored(t, onDocker(t)), t.Context()
	const newer = "by a newer hutch; upgrade this one"
	untouchable := func(what string) {
		t.Helper()
		refused(t, s.Config, what, newer)
		refused(t, with(s.Config, func(c *hutch.Config) { c.Recreate = true }), what, newer)
		contains(t, fmt.Sprint(hutch.Purge(ctx, s.Config)), what, newer)
	}
	container := s.putContainer(t, true, false)
	untouchable("container")
	s.engine.CLI(t, "rm", container)
	untouchable(s.putRecord(t, true))

	s.putRecord(t, false)
	container = s.putContainer(t, false, true)
	s.putCarry(t, true)
	refused(t, s.Config, "safe in tar archives", newer)
	must(t, os.RemoveAll(filepath.Join(s.Home, "carried")))

	// Sessions are not worth a sandbox, so they are set aside.
	box := testbox.Open(t, s.Config)
	contains(t, run(t, box, "echo ${STATE-afresh} /.hutch/var/*.unread", "afresh /.hutch/var/sessions.json.unread"), "newer hutch")

	s.putSnapshot(t, true)
	contains(t, fmt.Sprint(box.Restore(ctx, "first")), `"first"`, newer)
	run(t, box, "ls /workspace", "half-restored")
	equal(t, "the container", containerOf(t, box), container)
}
