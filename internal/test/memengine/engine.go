// Package memengine is a container engine that runs nothing, for tests of the life
// cycle. Its containers are entries in memory, their files are in a temporary
// directory, and their guests are goroutines that can only move files.
package memengine

import (
	"cmp"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/tree"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// The images that every World has. Both hold the file /data/seed, and Database
// declares /data a volume.
const (
	Plain    = "plain"
	Database = "database"
)

// A World is what outlives the processes that use an engine.
type World struct {
	// Remote makes the engine one that cannot see the host's directories.
	Remote bool
	// SELinux is the fact of that name, and Denial is why no guest can use a mount, if that is so.
	SELinux bool
	Denial  string

	dir string

	mu         sync.Mutex // guards what follows, and each container
	serial     int
	containers map[string]*container // by id
	images     map[string]*image
	volumes    map[string]string // the directory of each
}

type image struct {
	engine.Image
	dir string
}

type container struct {
	engine.Container
	spec      engine.Spec
	layer     string
	anonymous []string // volumes that go with it
	mounted   []mounted
	guests    []*wire.Conn
	freezes   int
}

// New returns an engine with no containers.
func New(t testing.TB) *World {
	w := &World{dir: t.TempDir(), containers: map[string]*container{}, images: map[string]*image{}, volumes: map[string]string{}}
	for ref, volumes := range map[string][]string{Plain: nil, Database: {"/data"}} {
		w.images[ref] = &image{engine.Image{ID: ref, OS: "linux", Arch: "amd64", Volumes: volumes}, w.newDir()}
		if err := writeFile(filepath.Join(w.images[ref].dir, "data", "seed"), strings.NewReader("seed")); err != nil {
			t.Fatal(err)
		}
	}
	return w
}

// newDir returns an empty directory. The caller has w.mu.
func (w *World) newDir() string {
	w.serial++
	dir := filepath.Join(w.dir, strconv.Itoa(w.serial))
	os.Mkdir(dir, 0o755)
	return dir
}

// Contents lists the containers, the volumes and the images that tests have made.
func (w *World) Contents() (all []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.containers {
		all = append(all, "container "+c.Name)
	}
	for name := range w.volumes {
		all = append(all, "volume "+name)
	}
	for ref := range w.images {
		if ref != Plain && ref != Database {
			all = append(all, "image "+ref)
		}
	}
	slices.Sort(all)
	return all
}

// Frozen reports whether any container's processes are being held still.
func (w *World) Frozen() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(w.containers)), func(c *container) bool { return c.freezes > 0 })
}

// Guest is a value for Config.Guest: an ELF header, which is never run.
func Guest(string) ([]byte, error) {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1, Ehsize: 64}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	return binary.Append(nil, binary.LittleEndian, header)
}

var _ interface {
	engine.Engine
	engine.Layers
	engine.Updater
} = (*Client)(nil)

// do runs one call of the engine, as a step of the client's.
func (c *Client) do(ctx context.Context, step string, f func(*World) error) error {
	if err := cmp.Or(c.Step(step), ctx.Err()); err != nil {
		return err
	}
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	return f(c.world)
}

// with is do for a call that needs a container.
func (c *Client) with(ctx context.Context, step, id string, f func(*container) error) error {
	return c.do(ctx, step, func(w *World) error {
		if found := w.find(id); found != nil {
			return f(found)
		}
		return fmt.Errorf("container %s: %w", id, engine.ErrNotFound)
	})
}

func (w *World) find(idOrName string) *container {
	for id, c := range w.containers {
		if id == idOrName || c.Name == idOrName {
			return c
		}
	}
	return nil
}

func (c *Client) Endpoint() string { return "memory:" }
func (c *Client) CloseIdle()       {}

func (c *Client) Facts(context.Context) (engine.Facts, error) {
	return engine.Facts{
		Name: "Memory", Arch: "amd64", Remote: c.world.Remote, SELinux: c.world.SELinux,
		CPULimit: true, MemoryLimit: true, SwapLimit: true, PIDsLimit: true,
	}, nil
}

func (c *Client) Find(ctx context.Context, name string) (found *engine.Container, err error) {
	err = c.with(ctx, "find", name, func(k *container) error {
		found = new(k.Container)
		return nil
	})
	return found, err
}

func (c *Client) List(ctx context.Context, labels map[string]string) (all []engine.Container, err error) {
	err = c.do(ctx, "list", func(w *World) error {
		for _, k := range w.containers {
			if !slices.ContainsFunc(slices.Collect(maps.Keys(labels)), func(key string) bool { return k.Labels[key] != labels[key] }) {
				all = append(all, engine.Container{ID: k.ID, Name: k.Name, Image: k.Image, State: k.State, Labels: k.Labels, Created: k.Created})
			}
		}
		return nil
	})
	return all, err
}

func (c *Client) Create(ctx context.Context, spec engine.Spec) (id string, err error) {
	err = c.do(ctx, "create", func(w *World) error {
		from := w.images[spec.Image]
		if from == nil {
			return fmt.Errorf("image %s: %w", spec.Image, engine.ErrNotFound)
		} else if w.find(spec.Name) != nil {
			return fmt.Errorf("name %s: %w", spec.Name, engine.ErrConflict)
		}
		k := &container{spec: spec, layer: w.newDir()}
		id = "c" + filepath.Base(k.layer)
		// A container that looks new would be waited for, in case its maker is alive.
		k.Container = engine.Container{
			ID: id, Name: spec.Name, Image: spec.Image, State: engine.Created, Labels: spec.Labels, Created: time.Now().Add(-time.Hour),
			Limits: spec.Limits, Mounts: slices.Clone(spec.Mounts),
		}
		if err := cmp.Or(os.CopyFS(k.layer, os.DirFS(from.dir)), w.makeVolumes(k, from)); err != nil {
			return err
		}
		w.containers[id] = k
		return nil
	})
	return id, err
}

func (c *Client) CopyIn(ctx context.Context, id, _ string, _ io.Reader) error {
	return c.with(ctx, "copy in", id, func(*container) error { return nil })
}

func (c *Client) Start(ctx context.Context, id string) error {
	return c.with(ctx, "start", id, func(k *container) error {
		if k.State == engine.Running {
			return nil
		}
		for _, other := range c.world.containers {
			if other.State == engine.Running && other.spec.Ports != nil && k.spec.Ports != nil {
				return errors.New("the port is in use")
			}
		}
		err := c.world.mount(k)
		if err == nil {
			k.State = engine.Running
		}
		return err
	})
}

func (c *Client) Update(ctx context.Context, id string, limits engine.Limits) error {
	return c.with(ctx, "update", id, func(k *container) error {
		k.Limits = limits
		return nil
	})
}

// SetLabels is for a test's own [engine.Shared]. It makes a new map, because callers hold the old one.
func (c *Client) SetLabels(ctx context.Context, id string, labels map[string]string) error {
	return c.with(ctx, "relabel", id, func(k *container) error {
		k.Labels = maps.Clone(k.Labels)
		maps.Copy(k.Labels, labels)
		return nil
	})
}

func (c *Client) Rename(ctx context.Context, id, name string) error {
	return c.with(ctx, "rename", id, func(k *container) error {
		if c.world.find(name) != nil {
			return fmt.Errorf("name %s: %w", name, engine.ErrConflict)
		}
		k.Name = name
		return nil
	})
}

func (c *Client) Logs(ctx context.Context, id string) (string, error) {
	return "", c.with(ctx, "logs", id, func(*container) error { return nil })
}

func (c *Client) Stop(ctx context.Context, id string, _ time.Duration) error {
	return c.with(ctx, "stop", id, func(k *container) error {
		k.stop()
		if k.spec.AutoRemove {
			c.world.remove(k)
		}
		return nil
	})
}

func (k *container) stop() {
	if k.State == engine.Running {
		k.State, k.Finished, k.mounted = engine.Stopped, time.Now(), nil
	}
	for _, guest := range k.guests {
		guest.HangUp()
	}
}

func (c *Client) Remove(ctx context.Context, id string, force bool) error {
	return c.do(ctx, "remove", func(w *World) error {
		k := w.find(id)
		if k != nil && k.State == engine.Running && !force {
			return fmt.Errorf("container %s: %w", id, engine.ErrConflict)
		} else if k != nil {
			w.remove(k)
		}
		return nil
	})
}

func (w *World) remove(k *container) {
	k.stop()
	delete(w.containers, k.ID)
	for _, name := range k.anonymous {
		delete(w.volumes, name)
	}
}

func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return c.do(ctx, "remove volume", func(w *World) error {
		for _, k := range w.containers {
			if slices.ContainsFunc(k.Mounts, func(m engine.Mount) bool { return m.Source == name }) {
				return fmt.Errorf("volume %s: %w", name, engine.ErrConflict)
			}
		}
		delete(w.volumes, name)
		return nil
	})
}

func (c *Client) Image(ctx context.Context, ref string) (found *engine.Image, err error) {
	err = c.do(ctx, "inspect image", func(w *World) error {
		if w.images[ref] == nil {
			return fmt.Errorf("image %s: %w", ref, engine.ErrNotFound)
		}
		found = new(w.images[ref].Image)
		return nil
	})
	return found, err
}

func (c *Client) ImageFor(ctx context.Context, ref, _ string) (*engine.Image, error) {
	return c.Image(ctx, ref)
}

func (c *Client) Pull(ctx context.Context, ref, _ string, _ func(done, total int64)) error {
	return c.do(ctx, "pull", func(*World) error { return fmt.Errorf("no registry has %s", ref) })
}

func (c *Client) Import(ctx context.Context, ref string, rootfs io.Reader) error {
	return c.do(ctx, "import", func(w *World) error {
		w.images[ref] = &image{engine.Image{ID: ref, OS: "linux", Arch: "amd64"}, w.newDir()}
		return tree.Unpack(rootfs, w.images[ref].dir+"/", ".", tree.Options{})
	})
}

func (c *Client) Commit(ctx context.Context, id, ref string, _ bool) error {
	return c.with(ctx, "commit", id, func(k *container) error {
		w := c.world
		w.images[ref] = &image{w.images[k.Image].Image, w.newDir()}
		return os.CopyFS(w.images[ref].dir, os.DirFS(k.layer))
	})
}

func (c *Client) ImageRefs(ctx context.Context, repository string) (refs []string, err error) {
	err = c.do(ctx, "list images", func(w *World) error {
		refs = slices.DeleteFunc(slices.Sorted(maps.Keys(w.images)), func(ref string) bool { return !strings.HasPrefix(ref, repository+":") })
		return nil
	})
	return refs, err
}

func (c *Client) RemoveImage(ctx context.Context, ref string) error {
	return c.do(ctx, "remove image", func(w *World) error {
		for _, k := range w.containers {
			if k.Image == ref {
				return fmt.Errorf("image %s: %w", ref, engine.ErrConflict)
			}
		}
		delete(w.images, ref)
		return nil
	})
}
