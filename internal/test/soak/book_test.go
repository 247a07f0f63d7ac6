package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

// An outcome is what a client was told about its command.
type outcome int

const (
	notStarted outcome = iota // or the call was no command
	uncertain
	acknowledged
)

type call struct {
	id      string
	sandbox string // empty if its files do not last
	outcome outcome
}

// The book has every call, to compare with what happened in the sandboxes.
type book struct {
	mu    sync.Mutex
	calls []*call
}

func (b *book) open(sandbox string) *call {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := &call{id: fmt.Sprintf("c%d.", len(b.calls)), sandbox: sandbox}
	b.calls = append(b.calls, c)
	return c
}

// script notes in the ledger that it runs, writes to the persistent directory,
// and prints the call's id. In a proxied sandbox the id may come from outside.
func (w *world) script(c *call, random *rand.Rand) string {
	answer := "echo " + c.id
	if strings.HasPrefix(c.sandbox, "proxied") && random.IntN(2) == 0 {
		answer = fmt.Sprintf("$(command -v curl >/dev/null && echo curl -sSf || echo wget -qO-) http://%s/%s", w.echo, c.id)
	}
	return fmt.Sprintf("echo %s >>/ledger/ran && sleep 0.%03d && echo %[1]s >>/workspace/log && %[3]s", c.id, random.IntN(100), answer)
}

// ended judges the result of a call's script. A fault may have made it fail.
func (c *call) ended(code int, stdout, stderr string) error {
	c.outcome = uncertain
	if code != 0 {
		return fmt.Errorf("exit %d: %s", code, stderr)
	} else if stdout != c.id+"\n" {
		return fmt.Errorf("%w: exit 0 with the output %q", errWrong, stdout)
	}
	c.outcome = acknowledged
	return nil
}

// errWrong is an answer that no fault excuses.
var errWrong = errors.New("wrong answer")

func isWrong(err error) bool { return errors.Is(err, errWrong) }
func isLost(err error) bool  { return errors.Is(err, hutch.ErrLost) }

func (b *book) summary() string {
	count := map[outcome]int{}
	for _, c := range b.calls {
		count[c.outcome]++
	}
	return fmt.Sprintf("%d calls, of which %d commands succeeded and %d were cut short", len(b.calls), count[acknowledged], count[uncertain])
}

func (b *book) check(w *world) {
	ledger, err := os.ReadFile(filepath.Join(w.ledger, "ran"))
	if err != nil {
		w.t.Fatal(err)
	}
	ran, written := countIDs(ledger), map[string]map[string]int{}
	for _, name := range w.names {
		box := testbox.Open(w.t, w.named(name))
		log, err := box.ReadFile(w.t.Context(), "/workspace/log")
		if err := errors.Join(err, box.Close()); err != nil {
			w.t.Fatal(err)
		}
		written[name] = countIDs(log)
	}
	for _, c := range b.calls {
		switch times := ran[c.id]; {
		case times > 1, times == 0 && c.outcome == acknowledged:
			w.t.Errorf("the command %s ran %d times", c.id, times)
		case times == 1 && c.outcome == notStarted:
			w.t.Errorf("the command %s ran, but its client was told that it had not started", c.id)
		case c.outcome == acknowledged && c.sandbox != "" && written[c.sandbox][c.id] != 1:
			w.t.Errorf("%s has the write of the command %s %d times", c.sandbox, c.id, written[c.sandbox][c.id])
		}
	}
}

// countIDs does not go by lines, since a full disk cuts one short.
func countIDs(text []byte) map[string]int {
	count := map[string]int{}
	for _, id := range regexp.MustCompile(`c\d+\.`).FindAll(text, -1) {
		count[string(id)]++
	}
	return count
}
