// Package testbox gives tests sandboxes that are apart from all others and are
// cleaned up, and the hutch binary.
package testbox

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/engine/native"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// Config is a throwaway Debian sandbox on e, with a state directory of its own.
// Every sandbox of that directory's default profile is purged when the test ends.
func Config(t testing.TB, e testenv.Engine) hutch.Config {
	t.Helper()
	cfg := hutch.Config{
		Image: testenv.Debian, Endpoint: e.Endpoint, Runtime: e.Runtime, Home: testenv.TempDir(t),
		Guest: func(string) ([]byte, error) { return testenv.Guest() },
	}
	if e.Native && e.Rootless {
		cfg.PIDs = hutch.Unlimited // or a machine with no cgroup for the user would add a notice
	}
	ShareSurveys(t, cfg.Home)
	CleanUp(t, cfg)
	return cfg
}

// ShareSurveys gives a new state directory the cache of what other tests have found
// out about images, which spares its first sandbox a second container.
func ShareSurveys(t testing.TB, stateDir string) {
	t.Helper()
	program, err := testenv.Guest()
	dirs, _ := home.Find(stateDir)
	shared := filepath.Join(testenv.CacheDir(), "surveys-"+guestbin.Checksum(program))
	if err := cmp.Or(err, os.MkdirAll(shared, 0o700), os.MkdirAll(dirs.Cache, 0o700), os.Symlink(shared, dirs.Surveys())); err != nil {
		t.Fatal(err)
	}
}

// CleanUp purges the sandboxes of cfg's profile when the test ends.
func CleanUp(t testing.TB, cfg hutch.Config) {
	cfg.DropUnapplied = true
	t.Cleanup(func() {
		ctx, e := context.Background(), engineOf(cfg)
		left, _ := hutch.List(ctx, cfg)
		for _, info := range left {
			if cfg.Name = info.Name; info.Throwaway && e.Native {
				e.Operator(t).Remove(info.Container)
			} else if info.Throwaway {
				e.TryCLI("rm", "-f", info.Container)
			} else if err := hutch.Purge(ctx, cfg); err != nil {
				t.Errorf("cleaning up: %v", err)
			}
		}
		snapshots, _ := hutch.Snapshots(ctx, cfg)
		for _, s := range snapshots {
			hutch.RemoveSnapshot(ctx, cfg, s.ID)
		}
	})
}

func engineOf(cfg hutch.Config) testenv.Engine {
	if dir, ok := strings.CutPrefix(cfg.Endpoint, native.Scheme); ok {
		return testenv.NativeAt(dir)
	}
	return testenv.Engine{Endpoint: cfg.Endpoint}
}

// SnapshotImage is the name of the image that has a snapshot's layer.
func SnapshotImage(cfg hutch.Config, id string) string {
	return "hutch-snapshot-" + spec.Identity{Home: cfg.Home, Profile: cfg.Profile}.Scope() + ":" + id
}

// Open opens a sandbox, and closes it when the test ends.
func Open(t testing.TB, cfg hutch.Config) *hutch.Sandbox {
	t.Helper()
	box, err := hutch.Open(t.Context(), cfg)
	if err != nil {
		t.Fatalf("Open: %v", err)
	}
	t.Cleanup(func() {
		if err := box.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return box
}

// Runner is a sandbox or a session.
type Runner interface {
	Run(context.Context, string) (*hutch.Result, error)
}

// Output runs a script that must succeed, and returns its stdout without the
// final newline.
func Output(t testing.TB, r Runner, script string) string {
	t.Helper()
	res, err := r.Run(t.Context(), script)
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	} else if res.ExitCode != 0 {
		t.Fatalf("%s: exit %d\n%s%s", script, res.ExitCode, res.Stdout, res.Stderr)
	}
	return strings.TrimSuffix(res.Stdout, "\n")
}

// Want runs a script that must succeed and print want.
func Want(t testing.TB, r Runner, script, want string) {
	t.Helper()
	if got := Output(t, r, script); got != want {
		t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}

// Env is the variables that make the binary use cfg's engine, state directory,
// image and runtime, and spare it building a guest. Add them to os.Environ.
func Env(t testing.TB, cfg hutch.Config) []string {
	t.Helper()
	dir := t.TempDir()
	program, err := testenv.Guest()
	if err == nil {
		err = home.WriteFile(filepath.Join(dir, guestbin.FileName(runtime.GOARCH)), program)
	}
	if err != nil {
		t.Fatal(err)
	}
	env := []string{"HUTCH_HOME=" + cfg.Home, "HUTCH_IMAGE=" + cfg.Image, "HUTCH_RUNTIME=" + cfg.Runtime, "HUTCH_GUEST=" + dir}
	if e := engineOf(cfg); e.Native {
		if cfg.PIDs == hutch.Unlimited {
			env = append(env, "HUTCH_PIDS=unlimited")
		}
		return append(env, "HUTCH_ENGINE=native", "HUTCH_NATIVE_DIR="+e.Dir())
	}
	return append(env, "DOCKER_HOST="+cfg.Endpoint)
}

var binary = sync.OnceValues(func() (string, error) {
	if built := os.Getenv("HUTCH_TEST_BINARY"); built != "" {
		return built, nil
	}
	// Each checkout has its own binary, so that tests in two can run at once.
	_, source, _, _ := runtime.Caller(0)
	path := filepath.Join(testenv.CacheDir(), fmt.Sprintf("bin-%08x", crc32.ChecksumIEEE([]byte(source))), "hutch")
	os.MkdirAll(filepath.Dir(path), 0o755)
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	build := exec.Command("go", "build", "-o", path, "github.com/hutch-sandbox/hutch/cmd/hutch")
	build.Dir, build.Stderr = filepath.Dir(source), os.Stderr
	return path, build.Run()
})

// Binary is the path of the hutch command, built from this source. A run that
// cannot build it, such as one by another user, names it in HUTCH_TEST_BINARY.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatalf("building hutch: %v", err)
	}
	return path
}
