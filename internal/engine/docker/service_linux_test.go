package docker

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// withPodman gives a machine the real podman program, with storage of its own
// and leave to pull over HTTP from loopback. It returns a count of the services
// started, and of those still running.
func (m machine) withPodman() (services func() (started, running int)) {
	program, err := exec.LookPath("podman")
	check(m, err)
	for name, text := range map[string]string{
		"containers.conf": fmt.Sprintf("[engine]\ncgroup_manager='cgroupfs'\nevents_logger='file'\nlock_type='file'\ntmp_dir='%s/libpod'\n[network]\nnetwork_config_dir='%[1]s/networks'", m.root),
		"storage.conf":    fmt.Sprintf("[storage]\ndriver='vfs'\ngraphroot='%s/data'\nrootless_storage_path='%[1]s/data'\nrunroot='%[1]s/state'", m.root),
		"registries.conf": "[[registry]]\nlocation='127.0.0.1'\ninsecure=true",
	} {
		check(m, os.WriteFile(m.root+"/"+name, []byte(text+"\n"), 0o600))
	}
	m.program("podman", fmt.Sprintf(`cd %s; echo $$ >>pids
		exec env -i PATH="$PATH" HOME=$PWD/service ftp_proxy=http://127.0.0.1:1 CONTAINERS_CONF=$PWD/containers.conf CONTAINERS_STORAGE_CONF=$PWD/storage.conf CONTAINERS_REGISTRIES_CONF=$PWD/registries.conf %s "$@"`, m.root, program))
	signal := func(sig syscall.Signal) (started, running int) {
		pids, _ := os.ReadFile(m.root + "/pids")
		for field := range strings.FieldsSeq(string(pids)) {
			started++
			cmdline, _ := os.ReadFile("/proc/" + field + "/cmdline")
			if pid, _ := strconv.Atoi(field); strings.Contains(string(cmdline), m.root) && syscall.Kill(pid, sig) == nil {
				running++
			}
		}
		return started, running
	}
	m.Cleanup(func() { signal(syscall.SIGKILL) })
	return func() (int, int) { return signal(0) }
}

// needPodman skips a test of the podman program in a run that leaves Podman out.
func needPodman(t *testing.T) {
	if !slices.ContainsFunc(testenv.Engines(t), func(e testenv.Engine) bool { return e.Podman }) {
		t.Skip("Podman is not among the engines under test")
	}
}

func TestPodmanServiceIsStartedOnceAndAgainAfterIdling(t *testing.T) {
	needPodman(t)
	t.Parallel()
	m := newMachine(t)
	services := m.withPodman()
	o := m.options()
	o.serviceIdle = 2 * time.Second
	engines := make([]*Engine, 4)
	var wg sync.WaitGroup
	for i := range engines {
		wg.Go(func() {
			var err error
			if engines[i], err = Dial(t.Context(), o); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if started, _ := services(); started != 1 || t.Failed() {
		t.Fatalf("started %d services", started)
	}
	for _, e := range engines {
		e.CloseIdle()
	}
	rig{T: t, ctx: bounded(t)}.await("the service to idle out", func() bool { _, running := services(); return running == 0 })

	_, err := engines[0].List(t.Context(), nil)
	check(t, err)
	m.reaches("podman", engines[0].Endpoint())
	if started, _ := services(); started != 2 {
		t.Errorf("started %d services", started)
	}
}

func TestPodmanServiceFailures(t *testing.T) {
	m := newMachine(t)
	m.program("podman", "echo 'Error: no subuid ranges' >&2; exit 125")
	m.fails("", "podman system service", "exit status 125", "no subuid ranges")
	check(t, os.Chmod(m.root+"/xdg/hutch-podman", 0o777))
	m.fails("", "not a directory of yours with mode 700")
}

func TestPodmanKeepsItsProxyToItself(t *testing.T) {
	needPodman(t)
	t.Parallel()
	m := newMachine(t)
	m.withPodman()
	ctx := bounded(t)
	e, err := Dial(ctx, m.options())
	check(t, err)
	defer e.CloseIdle()
	spec := sleeper()
	spec.Env = []string{"MINE=1"}
	check(t, e.Import(ctx, spec.Image, archive(file{"empty", 0o644, ""})))
	id, err := e.Create(ctx, spec)
	check(t, err)
	var in struct{ Config struct{ Env []string } }
	check(t, e.call(ctx, "GET", e.containerPath(id)+"/json", nil, &in))
	if env := strings.Join(in.Config.Env, " "); strings.Contains(env, "proxy") || !strings.Contains(env, "MINE=1") {
		t.Errorf("the container has %s", env)
	}
	check(t, e.Remove(ctx, id, true))
}
