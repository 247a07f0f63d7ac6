package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/host/escape"
)

// prose makes a message safe to show. It may have several lines.
func prose(text string) string {
	return strings.Map(func(r rune) rune {
		if escape.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// message is text as hutch shows it on stderr. Lines after the first are
// indented, so that a newline from the sandbox cannot start another message.
func message(text string) string {
	return "hutch: " + strings.ReplaceAll(prose(text), "\n", "\n       ") + "\n"
}

// cell makes a value safe to show on one line, by quoting it if need be.
func cell(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, escape.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// say writes a message to stderr.
func (a *app) say(text string) {
	a.progress.stop()
	os.Stderr.WriteString(message(text))
}

// notify passes notices on, to stderr or to the JSON object.
func (a *app) notify(notices ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.holding {
		a.held = append(a.held, notices...)
		return
	}
	for _, text := range notices {
		a.say(text)
	}
}

// takeHeld returns the notices that have waited. It is never nil.
func (a *app) takeHeld() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	held := orEmpty(a.held)
	a.held, a.holding = nil, false
	return held
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

func printJSON(v any) error {
	enc := json.NewEncoder(escape.JSONWriter(os.Stdout))
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// printLine prints to stdout, on one line whatever the arguments hold.
func printLine(format string, args ...any) error {
	for i, arg := range args {
		if s, ok := arg.(string); ok {
			args[i] = cell(s)
		}
	}
	_, err := fmt.Printf(format+"\n", args...)
	return err
}

// A table is rows to print in aligned columns.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (t table) print() error {
	var out bytes.Buffer
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range t {
		for i := range row {
			row[i] = cell(row[i])
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	w.Flush()
	_, err := out.WriteTo(os.Stdout)
	return err
}

func formatSize(n int64) string {
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[0]
}

func formatAge(t time.Time) string {
	switch d := max(time.Since(t), 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds ago", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm ago", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh ago", d/time.Hour)
	default:
		return fmt.Sprintf("%dd ago", d/(24*time.Hour))
	}
}
