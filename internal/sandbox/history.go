package sandbox

import (
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/history"
)

func (m *Manager) historyPath(id string) string {
	return filepath.Join(m.Dirs.Data, "history", id+".log")
}

// History returns the log of the sandbox that has an id.
func (m *Manager) History(id string) history.Log { return history.At(m.historyPath(id)) }

// History returns the sandbox's log, and whether it keeps one.
func (h *Handle) History() (log history.Log, on bool) {
	r := h.Conn().Record
	if on = r.Settings.HasProject(); r.Settings.History != nil {
		on = *r.Settings.History
	}
	if on {
		log = h.manager.History(h.manager.ownerOfFiles(r))
	}
	return log, on
}
