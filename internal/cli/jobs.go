package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
)

// listJobs does not start a stopped sandbox, which has no jobs.
func (a *app) listJobs(ctx context.Context) (jobs []hutch.JobInfo, err error) {
	cfg, info, err := a.existing(ctx, a.sandboxName())
	if err != nil || info.State == "stopped" {
		return nil, err
	}
	err = a.withoutCommands(ctx, cfg, func(box *hutch.Sandbox) (err error) {
		jobs, err = box.Jobs(ctx)
		return err
	})
	return jobs, err
}

// withJobs is withExisting for a sandbox that must not have stopped.
func (a *app) withJobs(ctx context.Context, f func(*hutch.Sandbox) error) error {
	cfg, info, err := a.existing(ctx, a.sandboxName())
	if err != nil {
		return err
	} else if info.State == "stopped" {
		return fmt.Errorf("the sandbox %q has stopped, and its jobs and their logs went with it; hutch exec --detach starts a new one", cfg.Name)
	}
	return a.withoutCommands(ctx, cfg, f)
}

// onJob makes cmd act on the job that its first argument names.
func (a *app) onJob(cmd *cobra.Command, act func(ctx context.Context, job *hutch.Job, rest []string) error) *cobra.Command {
	a.nameFlag(cmd, "")
	cmd.ValidArgsFunction = firstOnly(a.completeJobs)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withJobs(cmd.Context(), func(box *hutch.Sandbox) error { return act(cmd.Context(), box.Job(args[0]), args[1:]) })
	}
	return cmd
}

func (a *app) jobsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "jobs [flags]",
		Short: "List a sandbox's jobs",
		Long:  "List the jobs that run in a sandbox, and the last 100 to have ended.\nhutch exec --detach starts one.",
		Example: `  hutch jobs
  hutch jobs -n web --json`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			jobs, err := a.listJobs(cmd.Context())
			if err != nil {
				return err
			} else if a.json {
				return printJSON(orEmpty(jobs))
			}
			t := table{{"ID", "STATE", "STARTED", "SESSION", "COMMAND"}}
			for _, j := range jobs {
				t.add(j.ID, jobState(j), formatAge(j.Started), j.Session, summary(j.Command))
			}
			return t.print()
		},
	}
	a.nameFlag(cmd, "")
	a.jsonFlag(cmd)
	return cmd
}

func jobState(j hutch.JobInfo) string {
	if j.Running {
		return "running"
	} else if j.TimedOut {
		return "timed out"
	}
	return fmt.Sprint("exited ", j.ExitCode)
}

// summary fits a script into a column.
func summary(script string) string {
	const width = 60
	line := []rune(strings.Join(strings.Fields(script), " "))
	if len(line) > width {
		return string(line[:width-3]) + "..."
	}
	return string(line)
}

func (a *app) waitCommand() *cobra.Command {
	var timeout time.Duration
	cmd := a.onJob(&cobra.Command{
		Use:   "wait [flags] JOB",
		Short: "Wait for a job, and exit with its status",
		Long:  "Wait for a job to end, and exit with its status. After --timeout the status is\n124. Neither that nor Ctrl-C ends the job.",
		Example: `  job=$(hutch exec --detach 'make test')
  hutch wait --timeout 10m $job`,
		Args: takes(1, 1),
	}, func(ctx context.Context, job *hutch.Job, _ []string) error {
		waiting := ctx
		if timeout > 0 {
			var cancel func()
			waiting, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		info, err := job.Wait(waiting)
		if err != nil && waiting.Err() == context.DeadlineExceeded {
			info, err = job.Info(ctx)
		}
		if err != nil {
			return err
		}
		code := status(info.ExitCode)
		if info.Running {
			code = statusTimeout
			a.say(fmt.Sprintf("timed out after %v, and the job runs on; wait again, or end it with hutch kill", timeout))
		} else if info.TimedOut {
			a.say("the job timed out, and was ended")
		}
		if a.json {
			return cmp.Or(printJSON(info), error(code))
		}
		return code
	})
	durationFlag(cmd, &timeout, "timeout", "stop waiting after this `DURATION` (default never)")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) killCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "kill [flags] JOB...",
		Short:             "End jobs, and every process that they started",
		Long:              "End jobs, and every process that they started. They get a second to obey SIGTERM.",
		Example:           "  hutch kill -n web k3x7q2ma",
		Args:              takes(1, many),
		ValidArgsFunction: a.completeJobs,
		RunE: func(cmd *cobra.Command, ids []string) error {
			ctx := cmd.Context()
			return a.withJobs(ctx, func(box *hutch.Sandbox) error {
				return a.each(ctx, ids, func(id string) error {
					_, err := box.Job(id).Kill(ctx)
					return err
				})
			})
		},
	}
	a.nameFlag(cmd, "")
	return cmd
}
