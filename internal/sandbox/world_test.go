package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/link"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
	"github.com/hutch-sandbox/hutch/internal/test/memengine"
)

// A world is a state directory and an in-memory engine.
type world struct {
	*testing.T
	*memengine.World
	home string
}

func newWorld(t *testing.T) *world { return &world{t, memengine.New(t), t.TempDir()} }

// config is a persistent sandbox whose image declares a volume.
func (w *world) config(name string) Config {
	c := w.bare(name)
	c.Settings = spec.Settings{Image: memengine.Database, Network: "none"}
	return c
}

// bare names a sandbox, and states no setting.
func (w *world) bare(name string) Config {
	return Config{Name: name, Home: w.home, Guest: memengine.Guest, Defaults: Defaults{Image: memengine.Database}}
}

// manager returns the manager of c in the process that client belongs to.
func (w *world) manager(client *memengine.Client, c Config) *Manager {
	w.Helper()
	m, err := Locate(c)
	w.ok(err)
	m.Engine, m.beforeDiskStep = client, client.Step
	return m
}

func (w *world) openIn(client *memengine.Client, c Config) (*Handle, error) {
	m := w.manager(client, c)
	want, err := m.want(c)
	if err != nil {
		return nil, err
	}
	return m.openHandle(context.Background(), want)
}

// open opens c in a new process, until the test ends.
func (w *world) open(c Config) *Handle {
	w.Helper()
	h, err := w.openIn(w.Client(), c)
	w.ok(err)
	w.Cleanup(func() { h.Close() })
	return h
}

// named is the manager of a sandbox, in a new process.
func (w *world) named(name string) *Manager { return w.manager(w.Client(), w.bare(name)) }

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if !reflect.DeepEqual(got, want) {
		w.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func (w *world) contains(text any, part string) {
	w.Helper()
	if !strings.Contains(fmt.Sprint(text), part) {
		w.Errorf("%q lacks %q", fmt.Sprint(text), part)
	}
}

func (w *world) write(h *Handle, path, content string) {
	w.Helper()
	conn, err := h.Connect(w.Context())
	w.ok(err)
	_, err = conn.Link.Upload(w.Context(), wire.Request{Op: wire.OpWrite, Path: wire.Text(path)}, link.CopyFrom(strings.NewReader(content)))
	w.ok(err)
}

// read returns "-" for a file that does not exist.
func (w *world) read(h *Handle, path string) string {
	w.Helper()
	conn, err := h.Connect(w.Context())
	w.ok(err)
	stream, err := conn.Link.OpenStream(w.Context(), wire.Request{Op: wire.OpRead, Path: wire.Text(path)})
	if errors.Is(err, fs.ErrNotExist) {
		return "-"
	}
	w.ok(err)
	defer stream.Close()
	content, err := io.ReadAll(stream.Pipe())
	w.ok(err)
	return string(content)
}

// markers has a file in each thing that a sandbox owns, the layer first.
var markers = []string{"/etc/marker", "/root/marker", "/workspace/marker", "/data/marker"}

func (w *world) mark(h *Handle, text string) {
	w.Helper()
	for _, path := range markers {
		w.write(h, path, text)
	}
}

// state is the content of the markers, as in "old old old old".
func (w *world) state(h *Handle) string {
	w.Helper()
	var all []string
	for _, path := range markers {
		all = append(all, w.read(h, path))
	}
	return strings.Join(all, " ")
}

func (w *world) names() (all []string) {
	w.Helper()
	entries, err := w.named("").List(w.Context())
	w.ok(err)
	for _, e := range entries {
		if !e.Throwaway {
			all = append(all, e.Sandbox)
		}
	}
	return all
}

func (w *world) leftovers() []Leftover {
	w.Helper()
	all, err := w.named("").Leftovers(w.Context())
	w.ok(err)
	return all
}

func (w *world) collect() {
	w.Helper()
	_, err := w.named("").Collect(w.Context(), Collection{})
	w.ok(err)
}

// files lists what is in the state directory, but for locks, caches and the
// directories that hold each kind of thing.
func (w *world) files() (all []string) {
	fs.WalkDir(os.DirFS(w.home), ".", func(path string, entry fs.DirEntry, err error) error {
		depth := strings.Count(path, "/")
		if path == "locks" || path == "cache" {
			return fs.SkipDir
		} else if err == nil && (!entry.IsDir() || depth > 1 || depth == 1 && !strings.HasPrefix(path, "snapshots/")) {
			all = append(all, path)
		}
		return nil
	})
	return all
}
