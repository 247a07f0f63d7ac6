package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/host/home"
)

const carryVersion = 1

// A carry is a copy on the host of files that a change of container puts at
// risk. If the change fails or its process dies, they are put back from it.
type carry struct {
	Version int `json:"version"`
	// Instance is the container being replaced. The copy is of no more use once
	// the record names another.
	Instance string `json:"instance"`
	// Place is where the persistent files are that a snapshot is to replace. It
	// is empty for files that were in memory.
	Place string `json:"place,omitzero"`
	// Finished is when the container had last stopped. Until that changes, it
	// still has what was in its memory.
	Finished time.Time `json:"finished,omitzero"`
	Archives []Archive `json:"archives"`

	dir    string
	unread bool
}

// carryDir exists from the start of a replacement until it has been cleared up.
func (m *Manager) carryDir() string {
	return filepath.Join(m.Dirs.Data, "carried", filepath.Base(m.enginePath(m.ID(), "d")))
}

// asideDir is a new place for archives that only the user can decide about.
func (m *Manager) asideDir() string {
	return filepath.Join(m.Dirs.Data, "set-aside", m.ID()+"-"+newID())
}

// pack fills c with the files of conn.
func (m *Manager) pack(ctx context.Context, conn *Conn, c *carry) (err error) {
	c.Version, c.dir = carryVersion, filepath.Join(m.carryDir(), newID())
	if c.Archives, err = packAll(ctx, conn.Link, conn.Record, c.dir); err != nil {
		return err
	}
	data, _ := json.Marshal(c)
	return home.WriteFile(filepath.Join(c.dir, "carry.json"), data)
}

// carried returns the copies that have yet to be put back, and if there are
// none deletes what is left of the others. old is nil if there is no container.
func (m *Manager) carried(was *Record, old *engine.Container) (all []*carry) {
	entries, _ := os.ReadDir(m.carryDir())
	for _, entry := range entries {
		c := &carry{dir: filepath.Join(m.carryDir(), entry.Name())}
		data, err := os.ReadFile(filepath.Join(c.dir, "carry.json"))
		if errors.Is(err, fs.ErrNotExist) {
			continue // it was never whole, so nothing was given up for it
		}
		if json.Unmarshal(data, c) != nil || c.Version != carryVersion {
			all = append(all, &carry{Version: c.Version, dir: c.dir, unread: true})
			continue
		}
		intact := c.Place == "" && old != nil && alive(old) && old.Finished.Equal(c.Finished)
		if c.Instance == was.Instance && !intact || c.Instance != was.Instance && !m.filled(was, old) {
			all = append(all, c)
		}
	}
	if all == nil {
		os.RemoveAll(m.carryDir())
	}
	return all
}

// filled reports whether a record's container is known to have been given its
// files. Its maker may have died before that. c is nil if it has gone.
func (m *Manager) filled(r *Record, c *engine.Container) bool {
	if c == nil || m.throwaway != "" {
		return r.Instance != ""
	}
	_, saved, _ := m.recordOf(c)
	return saved
}

func alive(c *engine.Container) bool { return c.State == engine.Running || c.State == engine.Paused }

// settle gives a container back the files that a replacement took from it.
func (m *Manager) settle(ctx context.Context, c *engine.Container, was *Record) (notices []string, err error) {
	carried := m.carried(was, c)
	if carried == nil {
		return nil, nil
	}
	conn, err := m.attachForFiles(ctx, c, was)
	if err == nil {
		defer conn.Link.Close()
		err = m.putBack(ctx, conn, carried)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot put back the sandbox's files, which are safe in tar archives under %s: %w", m.carryDir(), err)
	}
	return conn.Notices, os.RemoveAll(m.carryDir())
}

func (m *Manager) putBack(ctx context.Context, conn *Conn, carried []*carry) (err error) {
	for _, c := range carried {
		notice := "an earlier change of container was cut short, and /root and /workspace have been put back as they were before it"
		switch {
		case c.Version > carryVersion:
			return fmt.Errorf("the copy in %s was made %w", c.dir, errNewer)
		case !c.unread && c.Place == "":
			err = m.moveIn(ctx, conn, c)
		case conn.Record.Persistent() && c.Place == m.filesPlace(conn.Record):
			_, err = unpackAll(ctx, conn, c.dir, c.Archives, true)
		default:
			notice, err = m.setAside(c.dir)
		}
		if err != nil {
			return err
		}
		conn.Notices = append(conn.Notices, notice)
	}
	return nil
}

// giveUpCarried makes way for a change that cannot take the copies in.
func (m *Manager) giveUpCarried() (notices []string, err error) {
	notice, err := m.setAside(m.carryDir())
	return []string{notice}, err
}

func (m *Manager) setAside(dir string) (notice string, err error) {
	aside := m.asideDir()
	return "files saved during a change of container that was cut short are in tar archives under " + aside, moveTo(dir, aside)
}

func moveTo(from, to string) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(to), 0o700), os.Rename(from, to))
}

// moveIn gives a container the files that another had in memory. Any that have
// no place in it, and any that they replace, are set aside on the host.
func (m *Manager) moveIn(ctx context.Context, conn *Conn, c *carry) error {
	if conn.Record.Persistent() {
		aside := m.asideDir()
		there, err := packAll(ctx, conn.Link, conn.Record, aside)
		if err == nil && slices.ContainsFunc(there, func(a Archive) bool { return exists(a.path(c.dir)) && a.overlaps(c.dir, aside) }) {
			conn.Notices = append(conn.Notices, fmt.Sprintf("files from memory have replaced some of the same name in %s; the earlier ones are in tar archives in %s", m.filesPlace(conn.Record), aside))
		} else if os.RemoveAll(aside); err != nil {
			return err
		}
	}
	covered, err := unpackAll(ctx, conn, c.dir, c.Archives, false)
	aside := m.asideDir()
	for _, a := range covered {
		if err := cmp.Or(os.MkdirAll(aside, 0o700), a.saveAs(a.path(aside), c.dir)); err != nil {
			return err
		}
		conn.Notices = append(conn.Notices, fmt.Sprintf("a mount now covers files that were in %s; they are in %s", a.Target, a.path(aside)))
	}
	return err
}
