package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/host/hint"
)

// A check is one finding of doctor or egress status.
type check struct {
	Name   string `json:"name"`
	Status string `json:"status"` // "ok", "warning" or "failed"
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

type checklist []check

func (l *checklist) pass(name, detail string) { *l = append(*l, check{name, "ok", detail, ""}) }

func (l *checklist) warn(name string, notices ...string) {
	for _, text := range notices {
		*l = append(*l, check{name, "warning", text, ""})
	}
}

func (l *checklist) fail(name string, err error, remedy string) {
	*l = append(*l, check{name, "failed", hint.Explain(err), remedy})
}

// record passes or fails a check by err, and reports whether it passed.
func (l *checklist) record(name, detail string, err error, remedy string) bool {
	if err != nil {
		l.fail(name, err, remedy)
	} else {
		l.pass(name, detail)
	}
	return err == nil
}

// printChecks gives hutch's own failure as the status if any check has failed.
func (a *app) printChecks(ctx context.Context, checks checklist) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var result error
	var out strings.Builder
	for _, c := range checks {
		if c.Status == "failed" {
			result = statusFailure
		}
		text := c.Detail
		if c.Remedy != "" {
			text += "\nRemedy: " + c.Remedy
		}
		const indent = "\n                     "
		fmt.Fprintf(&out, "%-8s %-11s %s\n", c.Status, c.Name, strings.ReplaceAll(prose(text), "\n", indent))
	}
	if a.json {
		return cmp.Or(printJSON(map[string]any{"ok": result == nil, "checks": checks}), result)
	}
	_, err := fmt.Print(out.String())
	return cmp.Or(err, result)
}
