package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

func (a *app) lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "ls [flags]",
		SuggestFor: []string{"list", "ps"},
		Short:      "List sandboxes",
		Example: `  hutch ls
  hutch ls --json | jq -r '.[].name'`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.locate("")
			if err != nil {
				return err
			}
			all, err := list(cmd.Context(), cfg)
			if err != nil {
				return err
			} else if a.json {
				return printJSON(all)
			}
			t := table{{"NAME", "STATE", "IMAGE", "NETWORK", "CREATED"}}
			withProjects := slices.ContainsFunc(all, func(l listed) bool { return l.Project != "" })
			if withProjects {
				t[0] = append(t[0], "PROJECT", "UNAPPLIED")
			}
			for _, l := range all {
				row := []string{label(l.Info), l.State, l.Image, string(l.Network), formatAge(l.Created)}
				if withProjects {
					row = append(row, l.projectCells()...)
				}
				t.add(row...)
			}
			return t.print()
		},
	}
	a.jsonFlag(cmd)
	return cmd
}

// A listed is a sandbox as ls shows it.
type listed struct {
	hutch.Info
	// Unapplied is nil if there is no project, or if only starting the sandbox could tell.
	Unapplied *bool `json:"unapplied"`
}

func (l listed) projectCells() []string {
	if l.Project == "" {
		return []string{"-", "-"}
	}
	unapplied := "unknown"
	if l.Unapplied != nil {
		unapplied = map[bool]string{true: "yes", false: "no"}[*l.Unapplied]
	}
	return []string{fmt.Sprintf("%s (%s)", l.ProjectDir, l.Project), unapplied}
}

// listPatience is how long ls waits for the sandboxes to say whether they have unapplied work.
const listPatience = 20 * time.Second

func list(ctx context.Context, cfg hutch.Config) ([]listed, error) {
	infos, err := hutch.List(ctx, cfg)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	all := make([]listed, len(infos))
	var asking errgroup.Group
	asking.SetLimit(4)
	for i, info := range infos {
		if all[i].Info = info; info.Project != "" && !info.Throwaway {
			asking.Go(func() error {
				all[i].Unapplied = hasUnapplied(ctx, cfg, info.Name)
				return nil
			})
		}
	}
	return all, asking.Wait()
}

// hasUnapplied is nil if that cannot be told without starting the sandbox.
func hasUnapplied(ctx context.Context, cfg hutch.Config, name string) *bool {
	cfg.Name = name
	m, err := sandbox.Dial(ctx, sandbox.ConfigFrom(cfg))
	if err != nil {
		return nil
	}
	defer m.Close()
	unapplied, err := m.Unapplied(ctx)
	if err != nil {
		return nil
	}
	return &unapplied
}

func label(info hutch.Info) string {
	if info.Throwaway {
		return strings.TrimSpace(info.Name + " (throwaway)")
	}
	return info.Name
}
