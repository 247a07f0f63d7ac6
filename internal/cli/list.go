package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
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
			infos, err := hutch.List(cmd.Context(), cfg)
			if err != nil {
				return err
			} else if a.json {
				return printJSON(infos)
			}
			t := table{{"NAME", "STATE", "IMAGE", "NETWORK", "CREATED"}}
			for _, info := range infos {
				t.add(label(info), info.State, info.Image, string(info.Network), formatAge(info.Created))
			}
			return t.print()
		},
	}
	a.jsonFlag(cmd)
	return cmd
}

func label(info hutch.Info) string {
	if info.Throwaway {
		return strings.TrimSpace(info.Name + " (throwaway)")
	}
	return info.Name
}
