package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
)

func (a *app) sessionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "session",
		SuggestFor: []string{"sessions", "reset"},
		Short:      "List or reset a sandbox's shell sessions",
		Example: `  hutch session ls
  hutch session reset`,
	}
	cmd.AddCommand(a.sessionListCommand(), a.sessionResetCommand())
	return group(cmd)
}

func (a *app) sessionListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ls [flags]",
		SuggestFor:        []string{"list"},
		Short:             "List the sessions and their directories",
		Example:           `  hutch session ls -n web`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withExisting(cmd.Context(), func(box *hutch.Sandbox) error {
				sessions, err := box.Sessions(cmd.Context())
				if err != nil {
					return err
				} else if a.json {
					return printJSON(sessions)
				}
				t := table{{"SESSION", "DIRECTORY"}}
				for _, s := range sessions {
					t.add(s.Name, s.Cwd)
				}
				return t.print()
			})
		},
	}
	a.nameFlag(cmd, "")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) sessionResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset [flags] [SESSION]",
		Short: "Start a session afresh",
		Long: `Forget a session's directory, variables, functions and options, so that its next
command reads the profiles again. Files, jobs and processes are left as they are.
The session is "default" unless you name another.`,
		Example: `  hutch session reset
  hutch session reset -n web build`,
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withExisting(cmd.Context(), func(box *hutch.Sandbox) error {
				sessions, err := box.Sessions(cmd.Context())
				if err != nil {
					return err
				}
				name := cmp.Or(append(args, defaultName)...)
				// Success with a mistyped name would leave the broken session as it is.
				if name != defaultName && !slices.ContainsFunc(sessions, func(s hutch.SessionInfo) bool { return s.Name == name }) {
					return fmt.Errorf("the session %q was %w; hutch session ls lists them", name, hutch.ErrNotFound)
				}
				return box.Session(name).Reset(cmd.Context())
			})
		},
	}
	a.nameFlag(cmd, "")
	return cmd
}
