package cli

import (
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/cli/keeper"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
)

// version is the one that the Go toolchain took from the tag or the commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return printLine("hutch %s", version()) },
	}
}

func guestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "guest DIR",
		Short: "Write the guest programs to a directory",
		Long: `Write the program that hutch copies into containers, for amd64 and arm64. A Go
program that is deployed without a Go toolchain needs them: name the directory
in HUTCH_GUEST, or embed the files and supply them through Config.Guest.`,
		Example: "  hutch guest ./guests",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dirs, err := home.Find("")
			if err != nil {
				return err
			} else if err := os.MkdirAll(args[0], 0o777); err != nil {
				return err
			}
			for _, arch := range guestbin.Arches {
				source := guestbin.Source{Cache: dirs.Cache, Building: func() { os.Stderr.WriteString("hutch: building the guest for " + arch + "\n") }}
				program, err := source.Get(cmd.Context(), arch)
				if err != nil {
					return err
				}
				path := filepath.Join(args[0], guestbin.FileName(arch))
				if err := os.WriteFile(path, program, 0o777); err != nil {
					return err
				} else if err := printLine("%s", path); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    keeper.Command,
		Hidden: true,
		Args:   takes(2, 2),
		RunE:   func(cmd *cobra.Command, args []string) error { return keeper.Serve(cmd.Context(), args[0], args[1]) },
	}
}
