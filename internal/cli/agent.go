package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/agent"
)

func (a *app) agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent NAME[@VERSION] [flags] [-- ARGS...] | [flags] -- COMMAND...",
		Short: "Run a coding agent on a copy of your repository",
		Long: `Run a coding agent in a sandbox, on a copy of your repository. It asks for no
permission, never sees its key, and changes nothing of yours until hutch apply.

NAME is one of ` + strings.Join(agent.Names(), ", ") + `, which hutch gets from npm.
COMMAND is any other agent that the image has.

Ctrl-Z, or closing the terminal, leaves the agent running, and the same command
attaches again. With no terminal the agent runs headless, and ends with hutch.`,
		Example: `  hutch agent claude
  hutch agent codex -n second --image node:22 -- 'Fix the failing test'
  echo 'Update the changelog' | hutch agent gemini
  hutch agent --image my-tools -- aider --yes-always`,
		ValidArgsFunction: firstOnly(cobra.FixedCompletions(agent.Names(), cobra.ShellCompDirectiveNoFileComp)),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			l := &launch{app: a}
			if l.agent, l.run.Args, err = chooseAgent(args, cmd.ArgsLenAtDash()); err != nil {
				return err
			}
			l.run.Headless = !isTerminal(os.Stdin) || !isTerminal(os.Stdout)
			if err := l.configure(); err != nil {
				return err
			}
			return l.launch(cmd.Context())
		},
	}
	a.nameFlag(cmd, "the sandbox's `NAME` (default one for each work tree)")
	a.settingsFlags(cmd, true)
	cmd.Flags().Lookup("network").Usage = "the network `MODE`: proxy (default), open or none"
	cmd.Flags().Lookup("project").Usage = "give the sandbox your work tree, in this `MODE`: copy (default), live or none"
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.HasPrefix(err.Error(), "unknown") {
			err = fmt.Errorf("%w; if it is the agent's, put -- before it", err)
		}
		return usageError(cmd, err)
	})
	return cmd
}

// chooseAgent reads the arguments, of which the first dash come before "--". dash is -1 without one.
func chooseAgent(args []string, dash int) (agent.Agent, []string, error) {
	switch {
	case len(args) == 0 || args[0] == "":
		return agent.Agent{}, nil, fmt.Errorf("name an agent (%s), or put -- before a command that the image has",
			strings.Join(agent.Names(), ", "))
	case dash == 0:
		return agent.Other(args[0]), args, nil
	}
	chosen, err := agent.Find(args[0])
	if err == nil && len(args) > 1 && dash != 1 {
		err = fmt.Errorf("unexpected argument %.40q; put -- before the agent's own, as in hutch agent %s -- 'PROMPT'", args[1], args[0])
	}
	return chosen, args[1:], err
}

// A launch is one call of hutch agent.
type launch struct {
	*app
	agent agent.Agent
	run   agent.Run
	cfg   hutch.Config
}

// configure gives the sandbox a copy of the project and the proxy, as flags would. So they
// hold against the config file, both now and when another command opens the sandbox.
func (l *launch) configure() (err error) {
	var flags hutch.Config
	for _, set := range l.settings {
		set(&flags) // app.configure reports any error
	}
	l.settings = slices.Insert(l.settings, 0, func(c *hutch.Config) error {
		c.Network, c.Throwaway = hutch.NetworkProxy, false
		if flags.MountCWD == nil || !*flags.MountCWD {
			c.Project = hutch.ProjectCopy
		}
		return nil
	})
	if l.cfg, err = l.app.configure(l.sandboxName()); err == nil && hasProject(l.cfg) {
		_, err = workTreeName(l.cfg.HostDir)
	}
	return err
}

// launch attaches to the agent if it runs already, and otherwise starts it.
func (l *launch) launch(ctx context.Context) error {
	turn, err := l.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer turn.Close()
	asItIs, info, err := l.existing(ctx, l.cfg.Name)
	if err != nil && !errors.Is(err, hutch.ErrNotFound) {
		return err
	}
	if hasProject(l.cfg) && info.Project != "" && info.Project != l.cfg.Project && !l.cfg.Recreate {
		// An MCP server's live project is the usual cause, and --recreate would end its work.
		return fmt.Errorf("the sandbox %s has the project as %s, not %s; give the agent a sandbox of its own with -n NAME, "+
			"or join that one with --project %[2]s", l.cfg.Name, info.Project, l.cfg.Project)
	}
	var running []hutch.JobInfo
	if info.State == "running" || info.State == "paused" {
		if running, err = l.runningAgents(ctx, asItIs); err != nil {
			return err
		}
	}
	i := slices.IndexFunc(running, func(j hutch.JobInfo) bool { return strings.HasPrefix(j.Session+" ", l.agent.Session()+" ") })
	if i >= 0 && !l.run.Headless {
		if len(l.run.Args) > 0 && running[i].Session != l.jobSession() {
			return fmt.Errorf("%s already runs in this sandbox, with other arguments; leave these out to attach to it, "+
				"end it with hutch kill -n %q %s, or start another with -n NAME", l.agent.Name, l.cfg.Name, running[i].ID)
		}
		turn.Close()
		return l.withoutCommands(ctx, asItIs, func(box *hutch.Sandbox) error { return l.attach(ctx, box, box.Job(running[i].ID), true) })
	}

	host, err := l.host()
	if err != nil {
		return err
	}
	defer host.Packages.Close()
	if err := cmp.Or(l.chooseEgress(host, info, running), l.mountPrograms(ctx, info)); err != nil {
		return err
	}
	return l.within(ctx, l.cfg, func(box *hutch.Sandbox) error {
		cmd, err := l.agent.Prepare(ctx, box, host, l.run)
		if err != nil {
			return err
		}
		l.notify(box.Notices()...)
		l.say(l.greeting())
		if l.run.Headless {
			turn.Close()
			return l.runHeadless(ctx, box, cmd)
		}
		cmd.Terminal = describeTerminal()
		job, err := box.Session(l.jobSession()).Start(ctx, cmd)
		if err != nil {
			return err
		}
		turn.Close()
		return l.attach(ctx, box, job, false)
	})
}

// runningAgents lists the jobs that hutch agent has started, and that have not ended.
func (l *launch) runningAgents(ctx context.Context, asItIs hutch.Config) (jobs []hutch.JobInfo, err error) {
	err = l.withoutCommands(ctx, asItIs, func(box *hutch.Sandbox) (err error) {
		jobs, err = box.Jobs(ctx)
		return err
	})
	return slices.DeleteFunc(jobs, func(j hutch.JobInfo) bool {
		return !j.Running || !j.Terminal || !strings.HasPrefix(j.Session, agent.SessionPrefix)
	}), err
}

func (l *launch) greeting() string {
	text := fmt.Sprintf("starting %s in the sandbox %s", l.agent.Name, l.cfg.Name)
	var keys []string
	for _, k := range l.run.Keys {
		keys = append(keys, k.Env)
	}
	if len(keys) > 0 && l.cfg.Network == hutch.NetworkProxy {
		text += ", with a stand-in for " + strings.Join(keys, ", ")
	}
	if !l.run.Headless {
		text += "; Ctrl-Z leaves it running"
	}
	return text
}
