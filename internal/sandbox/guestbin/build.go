package guestbin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

const module = "github.com/hutch-sandbox/hutch/internal/guest"

// FileName is what the guest for a CPU is called on disk.
func FileName(arch string) string { return "guest-linux-" + arch }

// eachSource calls f with each file that the guest is built from.
func eachSource(f func(name string, content []byte) error) error {
	return fs.WalkDir(guest.Source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(name, "_test.go") {
			return err
		}
		content, err := guest.Source.ReadFile(name)
		if err != nil {
			return err
		}
		return f(name, content)
	})
}

// cached builds the guest unless this source has been built before. Processes
// that ask at once share one build.
func (s Source) cached(ctx context.Context, arch string) ([]byte, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, runtime.Version())
	eachSource(func(name string, content []byte) error {
		_, err := fmt.Fprintf(hash, "%s %d\n%s", name, len(content), content)
		return err
	})
	path := filepath.Join(s.Cache, fmt.Sprintf("%s-%x", FileName(arch), hash.Sum(nil)[:8]))
	read := func() []byte {
		if program, _ := os.ReadFile(path); check(program, arch) == nil {
			return program
		}
		return nil
	}
	if program := read(); program != nil {
		return program, nil
	}
	if err := os.MkdirAll(s.Cache, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(s.Cache, "build.lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	defer lock.Close()
	if program := read(); program != nil {
		return program, nil
	}
	if s.Building != nil {
		s.Building()
	}
	program, err := Build(ctx, arch)
	if err != nil {
		return nil, err
	}
	return program, home.WriteFile(path, program)
}

// Build compiles the guest with the local Go toolchain, and no network.
func Build(ctx context.Context, arch string) ([]byte, error) {
	tool, err := findGo()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "hutch-guest-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	write := func(name string, content []byte) error {
		name = filepath.Join(dir, name)
		return errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, content, 0o600))
	}
	if err := errors.Join(write("go.mod", []byte("module "+module+"\n\ngo 1.26\n")), eachSource(write)); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, tool, "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", "guest", "./cmd")
	cmd.Dir = dir
	// An empty GOFLAGS would let the user's go env file speak.
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0",
		"GO111MODULE=on", "GOWORK=off", "GOFLAGS=-mod=mod", "GOTOOLCHAIN=local", "GOPROXY=off")
	if os.Getenv("HOME") == "" && os.Getenv("GOCACHE") == "" {
		cmd.Env = append(cmd.Env, "GOCACHE="+filepath.Join(dir, "cache"), "GOPATH="+filepath.Join(dir, "path"))
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cannot build hutch's guest with %s (%w): %s; %s", tool, err, strings.TrimSpace(string(out)), remedies)
	}
	return os.ReadFile(filepath.Join(dir, "guest"))
}

const remedies = "install Go 1.26 or later, or use a hutch built by make install, or name a directory of guests in HUTCH_GUEST"

var usualPlaces = []string{"/usr/local/go/bin/go", "/opt/homebrew/bin/go", "/usr/local/bin/go", "/snap/bin/go"}

// findGo prefers the toolchain that built this program, which is known to be
// new enough. It also looks beyond PATH, which is bare for a program started
// from a desktop.
func findGo() (string, error) {
	user, _ := os.UserHomeDir()
	own := filepath.Join(user, "go/pkg/mod/golang.org", fmt.Sprintf("toolchain@v0.0.1-%s.%s-%s", runtime.Version(), runtime.GOOS, runtime.GOARCH), "bin/go")
	for _, place := range append([]string{own, "go"}, usualPlaces...) {
		if path, err := exec.LookPath(place); err == nil && filepath.IsAbs(path) {
			return path, nil
		}
	}
	return "", errors.New("hutch has no guest program built in, and no Go toolchain to build one with; " + remedies)
}
