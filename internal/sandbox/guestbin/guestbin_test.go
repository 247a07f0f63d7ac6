package guestbin

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestGet(t *testing.T) {
	if embedded(runtime.GOARCH) != nil {
		t.Fatal("run these tests without the tag embedguest")
	}
	arch := runtime.GOARCH
	otherArch := map[string]string{"amd64": "arm64", "arm64": "amd64"}[arch]
	var builds atomic.Int32
	source := Source{Cache: filepath.Join(t.TempDir(), "cache"), Building: func() { builds.Add(1) }}

	realEnv := os.Environ()
	// Settings of the user's that would spoil the build.
	for name, value := range map[string]string{"GOFLAGS": "-race", "GOOS": "plan9", "CGO_ENABLED": "1", "GOWORK": "/no/go.work"} {
		t.Setenv(name, value)
	}
	programs := make([][]byte, 4)
	var all sync.WaitGroup
	for i := range programs {
		all.Go(func() { programs[i] = must(source.Get(t.Context(), arch)) })
	}
	all.Wait()
	program := programs[0]
	if builds.Load() != 1 || !bytes.Equal(program, programs[3]) {
		t.Fatalf("four callers at once made %d builds", builds.Load())
	}
	for _, p := range must(elf.NewFile(bytes.NewReader(program))).Progs {
		if p.Type == elf.PT_INTERP {
			t.Error("the guest needs a dynamic loader, which an image may lack")
		}
	}

	t.Run("a damaged cache is built again", func(t *testing.T) {
		path := must(filepath.Glob(filepath.Join(source.Cache, "guest-*")))[0]
		os.Truncate(path, int64(len(program)/2))
		loaded.Clear() // as in a new process
		if got := must(source.Get(t.Context(), arch)); builds.Load() != 2 || !bytes.Equal(got, program) {
			t.Errorf("%d builds, and %d of %d bytes", builds.Load(), len(got), len(program))
		}
	})

	t.Run("supplied", func(t *testing.T) {
		supplied := append(bytes.Clone(program), "marked"...)
		source := source
		source.Supply = func(string) ([]byte, error) { return supplied, nil }
		if got := must(source.Get(t.Context(), arch)); !bytes.Equal(got, supplied) {
			t.Error("the supplied guest was not used")
		}
		refused := func(arch, want string) {
			t.Helper()
			if _, err := source.Get(t.Context(), arch); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "hutch guest") {
				t.Errorf("got %v, want %q and a remedy", err, want)
			}
		}
		refused(otherArch, "another CPU")
		supplied = program[:len(program)/2]
		refused(arch, "not a Linux program")
		supplied = []byte("#!/bin/sh\n")
		refused(arch, "not a Linux program")
		source.Supply = func(string) ([]byte, error) { return nil, errors.New("mislaid") }
		refused(arch, "mislaid")
	})

	// An overlay stands in for the files that make writes into the checkout.
	t.Run("embedded", func(t *testing.T) {
		dir := t.TempDir()
		marked := append(bytes.Clone(program), "embedded"...)
		os.WriteFile(dir+"/guest", marked, 0o600)
		overlay := map[string]any{"Replace": map[string]string{must(filepath.Abs("embedded/" + FileName(arch))): dir + "/guest"}}
		os.WriteFile(dir+"/overlay.json", must(json.Marshal(overlay)), 0o600)
		build := exec.Command("go", "build", "-buildvcs=false", "-tags", "embedguest", "-overlay", dir+"/overlay.json", "-o", dir+"/get", "./testdata/get")
		build.Env = realEnv
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		get := exec.Command(dir + "/get")
		get.Env = []string{}
		if got := must(get.Output()); !bytes.Equal(got, marked) {
			t.Errorf("got %d bytes, want the %d that were embedded", len(got), len(marked))
		}
	})
}

func TestNoGo(t *testing.T) {
	defer func(was []string) { usualPlaces = was }(usualPlaces)
	usualPlaces = nil
	t.Setenv("PATH", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	loaded.Clear()
	_, err := Source{Cache: t.TempDir()}.Get(t.Context(), "amd64")
	if text := fmt.Sprint(err); !strings.Contains(text, "no Go toolchain") || !strings.Contains(text, "install Go") {
		t.Errorf("got %v", err)
	}
}
