package sandbox

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/memengine"
)

// fromFile returns c with all its settings marked as a config file's.
func fromFile(c Config) Config {
	c.Ambient = c.Stated()
	return c
}

func (w *world) plainFromFile(name string) Config {
	c := w.bare(name)
	c.Settings.Image = memengine.Plain
	return fromFile(c)
}

func TestAConfigFileChangesWhatItChoseItself(t *testing.T) {
	w := newWorld(t)
	w.mark(w.open(fromFile(w.config("box"))), "old")
	h := w.open(w.plainFromFile("box"))
	w.equal("the markers", w.state(h), "- old old -")
	w.contains(h.TakeNotices(), "the image is now plain")
}

func TestAConfigFileLeavesWhatASnapshotChose(t *testing.T) {
	w := newWorld(t)
	h := w.open(fromFile(w.config("box")))
	w.mark(h, "old")
	_, err := h.Snapshot(t.Context(), "saved")
	w.ok(err)
	w.ok(h.Restore(t.Context(), "saved"))
	fork, err := h.Fork(t.Context(), "copy")
	w.ok(err)
	defer fork.Close()
	w.equal("after a restore", w.state(w.open(w.plainFromFile("box"))), allOld)

	c := w.plainFromFile("copy")
	c.Settings.Network, c.Settings.PersistDir = "open", t.TempDir()
	w.equal("after a fork", w.state(w.open(fromFile(c))), allOld)
}

func TestAConfigFileThatIsOverruledOnTheNetworkSaysSo(t *testing.T) {
	w := newWorld(t)
	c := w.config("box")
	c.Settings.Network = "open"
	w.open(c)
	h := w.open(fromFile(w.config("box")))
	w.equal("the network", h.Conn().Record.Settings.Network, "open")
	w.contains(h.TakeNotices(), "the config sets the network to none, but this sandbox keeps open")
}

func TestARecordThatDoesNotSayWhoChoseKeepsItsImage(t *testing.T) {
	w := newWorld(t)
	h := w.open(w.config("box"))
	w.mark(h, "old")
	old := *h.Conn().Record
	old.Chosen = nil
	w.ok(h.manager.saveRecord(t.Context(), "", &old))

	c := w.plainFromFile("box")
	h = w.open(c)
	w.equal("the markers", w.state(h), allOld)
	w.contains(h.TakeNotices(), "the config names the image plain, and this sandbox keeps database")
	c.Recreate = true
	w.equal("the image once recreated", w.open(c).Conn().Record.Settings.Image, memengine.Plain)
}

func TestNarrowedRulesNeverWidenAgain(t *testing.T) {
	w := newWorld(t)
	c := w.config("box")
	c.Settings.Network, c.Egress.Allow = "proxy", []string{"a.example", "b.example"}
	early := w.open(c)
	c.Egress.Allow = []string{"a.example"}
	w.open(c)
	record := early.manager.enginePath(early.manager.ID(), "json")

	w.ok(os.Truncate(record, 0))
	_, err := w.openIn(w.Client(), w.bare("box"))
	w.contains(err, "is damaged")
	_, _, err = early.CommandEnv(t.Context(), early.Conn(), nil)
	w.contains(err, "is damaged")

	w.ok(os.Remove(record))
	_, err = w.openIn(w.Client(), w.bare("box"))
	w.contains(err, "its egress rules are not known")
	w.equal("the rules stated again", w.open(c).Conn().Record.Rules.Allow, c.Egress.Allow)

	w.ok(os.Truncate(record, 0))
	kept, err := w.named("box").Remove(t.Context(), false)
	w.ok(err)
	w.contains(kept, filepath.Join(w.home, "sandboxes"))
}
