package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
)

func (a *app) historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [flags]",
		Short: "List the commands and file writes that went through hutch",
		Long: `List the commands and file writes that went through hutch, oldest first. The log is
on the host, where the sandbox cannot alter it. It is kept for a sandbox with a
project, and for any other that was given --history.`,
		Example: `  hutch history
  hutch history -n web --json | jq '.[] | select(.exit_code != 0)'`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			events, err := a.history(cmd.Context())
			if err != nil {
				return err
			} else if a.json {
				return printJSON(orEmpty(events))
			}
			t := table{{"TIME", "KIND", "EXIT", "TOOK", "WHAT"}}
			for _, e := range events {
				exit, took := "-", "-"
				if e.ExitCode >= 0 {
					exit = strconv.Itoa(e.ExitCode)
				}
				if e.Kind == "command" && !e.Ended.IsZero() {
					took = max(e.Ended.Sub(e.Time), 0).Round(time.Millisecond).String()
				}
				t.add(e.Time.Local().Format(time.DateTime), e.Kind, exit, took, e.Text)
			}
			return t.print()
		},
	}
	a.nameFlag(cmd, "the sandbox's `NAME` (default: that of the project that you are in, or \"default\")")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) history(ctx context.Context) (events []hutch.Event, err error) {
	cfg, err := a.locate(cmp.Or(a.name, defaultName))
	if err != nil {
		return nil, err
	}
	if a.name == "" {
		if found, err := a.projectSandbox(ctx); err == nil {
			cfg = found
		} else if errors.Is(err, errSeveral) {
			return nil, err
		}
	}
	if events, err = hutch.History(ctx, cfg); err != nil {
		return nil, err
	} else if events == nil {
		if _, err := hutch.Inspect(ctx, cfg); err != nil {
			return nil, err
		}
		a.notify(fmt.Sprintf("the sandbox %q has no history; it keeps one from when a command is given --history", cfg.Name))
	}
	// Only a sandbox that runs can say how its jobs have ended.
	if !slices.ContainsFunc(events, func(e hutch.Event) bool { return e.Job != "" && e.Ended.IsZero() }) {
		return events, nil
	} else if info, err := hutch.Inspect(ctx, cfg); err != nil || info.State != "running" {
		return events, nil
	}
	err = a.withoutCommands(ctx, asItIs(cfg), func(box *hutch.Sandbox) error {
		_, err := box.Jobs(ctx)
		return err
	})
	if err != nil {
		a.notify("the sandbox could not be asked about its jobs: " + err.Error())
	}
	return hutch.History(ctx, cfg)
}
