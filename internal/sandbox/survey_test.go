package sandbox

import (
	"os"
	"testing"
)

func TestAnImageIsSurveyedOnce(t *testing.T) {
	w := newWorld(t)
	surveys := func(c Config) (n int) {
		client := w.Client()
		client.Before = func(step string) error {
			if step == "guest survey" {
				n++
			}
			return nil
		}
		h, err := w.openIn(client, c)
		w.ok(err)
		defer h.Close()
		_, err = h.Snapshot(w.Context(), c.Name)
		w.ok(err)
		return n
	}
	w.equal("for the first sandbox", surveys(w.config("first")), 1)
	w.equal("for the second", surveys(w.config("second")), 0)
	restored := w.bare("restored")
	restored.Snapshot = "first"
	w.equal("for one from a snapshot", surveys(restored), 0)

	w.ok(os.RemoveAll(w.named("").Dirs.Cache))
	restored.Name = "again"
	w.equal("once the cache has gone", surveys(restored), 1)
}
