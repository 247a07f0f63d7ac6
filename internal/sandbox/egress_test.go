package sandbox

import (
	"testing"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

func TestAClustersRecordCannotChooseAKeyCommand(t *testing.T) {
	stated := []egress.Secret{{Env: "GITHUB_TOKEN", Command: []string{"gh", "auth", "token"}}}
	planted := []egress.Secret{{Env: "GITHUB_TOKEN", Command: []string{"gh", "repo", "delete"}}}
	for _, served := range []bool{false, true} {
		m := &Manager{}
		m.Traits.NoHostPaths, m.config.NoRestart, m.config.Egress.Secrets = true, served, stated
		if err := m.checkKeyCommands(&Record{Rules: egress.Rules{Secrets: stated}}); err != nil {
			t.Errorf("served %v: the settings' own command is refused: %v", served, err)
		}
		if m.checkKeyCommands(&Record{Rules: egress.Rules{Secrets: planted}}) == nil {
			t.Errorf("served %v: a command that only the record has would run", served)
		}
	}
}
