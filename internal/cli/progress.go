package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/hutch-sandbox/hutch"
)

// progress shows slow steps on stderr: on a terminal as one live line, and
// elsewhere as plain lines, further and further apart. A step that ends within
// a second shows nothing, unless it is a download.
type progress struct {
	mu     sync.Mutex
	timer  *time.Timer // set while a step is under way
	latest hutch.Progress
	shown  string
	live   bool
	pause  time.Duration // between plain lines
}

func (p *progress) report(step hutch.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		p.timer, p.live = time.AfterFunc(time.Second, p.tick), isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb"
	}
	if step.Message != p.latest.Message {
		p.pause = 5 * time.Second
		p.timer.Reset(time.Second)
	}
	downloadBegins := step.Total > 0 && p.latest.Total == 0 && isDownload(step.Message)
	p.latest = step
	if downloadBegins {
		p.drawLocked()
	}
}

func isDownload(message string) bool {
	return strings.HasPrefix(message, "pulling ") || strings.HasPrefix(message, "downloading ")
}

func (p *progress) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.drawLocked()
	}
}

func (p *progress) drawLocked() {
	label, amount := []rune("hutch: "+cell(p.latest.Message)), ""
	if done, total := p.latest.Done, p.latest.Total; total > 0 {
		amount = fmt.Sprintf(": %s of %s (%d%%)", formatSize(done), formatSize(total), min(100*done/total, 100))
	} else if done > 0 {
		amount = ": " + formatSize(done)
	}
	format, next := "%s\n", p.pause
	if p.live {
		// With wrapping off, a line that is still too wide cannot scroll.
		format, next = "\r\x1b[K\x1b[?7l%s\x1b[?7h", 100*time.Millisecond
		if cols, _, _ := term.GetSize(int(os.Stderr.Fd())); cols > len(amount) {
			label = label[:min(len(label), cols-len(amount)-1)]
			amount += p.barLocked(cols - len(label) - len(amount) - 1)
		}
	}
	if line := string(label) + amount; line != p.shown {
		fmt.Fprintf(os.Stderr, format, line)
		p.shown = line
	}
	p.pause = min(2*p.pause, time.Minute)
	p.timer.Reset(next)
}

// barLocked draws how far the step is, if that is known and there are enough columns.
func (p *progress) barLocked(room int) string {
	const width = 16
	if p.latest.Total <= 0 || room < len(" []")+width {
		return ""
	}
	filled := int(min(max(width*p.latest.Done/p.latest.Total, 0), width))
	return " [" + strings.Repeat("#", filled) + strings.Repeat(" ", width-filled) + "]"
}

// stop ends the step, and clears its live line.
func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		return
	}
	p.timer.Stop()
	if p.live && p.shown != "" {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	p.timer, p.latest, p.shown = nil, hutch.Progress{}, ""
}
