package history

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestAnEndIsToldOnce(t *testing.T) {
	log, now := At(filepath.Join(t.TempDir(), "log")), time.Now()
	log.Append("1", Event{Kind: "command", Text: "never ends", ExitCode: -1})
	log.Append("2", Event{Kind: "command", Text: "job", ExitCode: -1})
	log.Append("2", Event{Job: "j1", ExitCode: -1})
	log.Append("", Event{Job: "j1", Ended: now, ExitCode: 3})
	log.Append("", Event{Job: "j1", Ended: now, ExitCode: 0})
	events, err := log.Events()
	if err != nil || len(events) != 2 || events[0].ExitCode != -1 || events[1].ExitCode != 3 || events[1].Job != "j1" {
		t.Errorf("got %+v: %v", events, err)
	}
}

func TestTheLogIsBoundedAndKeepsTheNewest(t *testing.T) {
	dir := t.TempDir()
	log := At(filepath.Join(dir, "log"))
	const count = 3 * maxFile / maxText
	for i := range count {
		if err := log.Append("", Event{Kind: "write", Text: strconv.Itoa(i) + " " + strings.Repeat("x", 2*maxText)}); err != nil {
			t.Fatal(err)
		}
	}
	events, err := log.Events()
	if err != nil || len(events) > count*2/3 || !strings.HasPrefix(events[len(events)-1].Text, strconv.Itoa(count-1)+" ") {
		t.Errorf("%d of %d events are kept: %v", len(events), count, err)
	}
	log.Delete()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"version":1,"id":"a","kind":"command"}` + "\n" + `{"version":1,"id":"a","job":"j"}` + "\n{")
	f.Fuzz(func(t *testing.T, damage string) {
		events := parse([]byte(damage + "\n" + `{"version":1,"kind":"write","text":"last"}`))
		if len(events) == 0 || events[len(events)-1].Text != "last" {
			t.Errorf("the next line was lost: %+v", events)
		}
	})
}
