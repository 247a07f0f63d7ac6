package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/mcp"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

func (a *app) mcpCommand() *cobra.Command {
	var (
		session   string
		timeout   time.Duration
		throwaway bool
	)
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Serve a sandbox to a coding agent, over MCP on stdio",
		Long: `Serve one sandbox over the Model Context Protocol, on stdin and stdout. Name this
command in a coding agent's settings. The model cannot change what the flags
and the config file set.`,
		Example: `  claude mcp add hutch -- hutch mcp --project live
  hutch mcp -n myproject --project copy --network proxy
  hutch mcp --throwaway --image node:22`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.holding = true
			name := a.sandboxName()
			if throwaway && a.name != "" {
				return errors.New("a throwaway sandbox has no name; give -n or --throwaway, not both")
			} else if throwaway {
				name = ""
			}
			cfg, err := a.configure(name)
			if err == nil && cfg.MountCWD != nil && *cfg.MountCWD {
				if name, err = projectName(cfg.HostDir); err == nil && a.name == "" && !throwaway {
					a.held, a.loaded = nil, nil // the notices will be given again
					cfg, err = a.configure(name)
				}
			}
			if err == nil && hasProject(cfg) {
				_, err = workTreeName(cfg.HostDir) // the user hears of a wrong directory, and not only the model
			}
			if err != nil {
				return err
			}
			cfg.Timeout = cmp.Or(timeout, cfg.Timeout)
			return mcp.Serve(cmd.Context(), mcp.Options{
				Config: cfg, Open: a.openForMCP, Session: session, Version: version(), Notices: a.takeHeld(), Log: a.say,
			})
		},
	}
	a.nameFlag(cmd, "the sandbox's `NAME` (default \"default\"; with --project or --mount-cwd, one for each directory)")
	cmd.Flags().BoolVar(&throwaway, "throwaway", false, "use a new sandbox, which goes when the client does")
	cmd.Flags().Var(text{&session}, "session", "the shell session's `NAME` (default \"default\")")
	durationFlag(cmd, &timeout, "timeout", "the `DURATION` after which a command becomes a job; at most 50s (default 30s)")
	a.settingsFlags(cmd, true)
	return cmd
}

// openForMCP puts the hint into the text of an error, for the model to pass on.
func (a *app) openForMCP(ctx context.Context, cfg hutch.Config) (*hutch.Sandbox, error) {
	handle, err := sandbox.Open(ctx, a.frontEnd(cfg))
	if err != nil {
		return nil, errors.New(hint.Explain(err))
	}
	return (*hutch.Sandbox)(handle), nil
}

// projectName names the sandbox that mounts dir, by default the current one. One
// line in an agent's settings serves many projects, and a container has one mount.
func projectName(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", fmt.Errorf("cannot mount the project: %w; start the agent in a directory that exists", err)
	}
	// An agent that was not started in a project is in one of these, which hold
	// the user's keys and the settings that the model is not to change.
	home, _ := os.UserHomeDir()
	if home, _ = filepath.EvalSymlinks(home); dir == home || dir == filepath.Dir(dir) {
		return "", fmt.Errorf("--mount-cwd would give the model all of %s; start the agent in a project's directory, or mount what you mean with -v", dir)
	}
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("%s-%x", strings.TrimLeft(strings.ToValidUTF8(filepath.Base(dir), "_"), `-./\`), sum[:4]), nil
}
