package mcp

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch"
)

func (c *call) run(ctx context.Context, args runArgs) error {
	if strings.TrimSpace(args.Command) == "" {
		return errors.New("command is empty; give a shell command, such as ls")
	}
	if err := c.checkNotHostPath(ctx, args.Cwd); err != nil {
		return err
	}
	cmd := hutch.Command{Script: args.Command, Dir: args.Cwd}
	if args.Background || args.TTY || args.Until != "" {
		return c.start(ctx, cmd, args)
	}
	wait, err := c.timeout(args.Timeout, c.commandWait())
	if err != nil {
		return err
	}
	cmd.MergeOutput, cmd.SaveOutput, cmd.MaxOutput, cmd.DetachAfter = true, true, maxText, max(wait, time.Millisecond)
	if args.Stdin != "" {
		cmd.Stdin = strings.NewReader(args.Stdin)
	}
	res, err := c.box.Session(c.opts.Session).Exec(ctx, cmd)
	if res == nil {
		return err
	}
	c.notices.add(res.Notices...)
	output := res.Stdout
	if res.Job != nil {
		defer killIfCancelled(ctx, res.Job)
		output = output[:len(output)-unfinished(output)]
		c.offsets.advance(res.Job.ID(), res.StdoutSize-int64(len(res.Stdout)-len(output)))
	}
	c.body = clean(output)
	if res.Truncated && res.OutputFile != "" {
		c.remark("the middle of the output is left out; the %s printed up to now are saved in %s", byteCount(res.StdoutSize), res.OutputFile)
	}
	switch {
	case err != nil:
	case res.Job != nil:
		c.remark("still running after %v, now as job %s. job_wait waits for it and reads more output; job_kill ends it", res.Duration.Round(100*time.Millisecond), res.Job.ID())
		c.remark("the shell stays in %s, and keeps no cd or export from this command", res.Cwd)
	default:
		c.remark("exit code %d, in %s", res.ExitCode, res.Cwd)
	}
	return err
}

// commandWait is the default timeout of run.
func (s *server) commandWait() time.Duration {
	if s.opts.Config.Timeout == hutch.Unlimited {
		return s.maxCallTime
	}
	return min(cmp.Or(s.opts.Config.Timeout, defaultWait), s.maxCallTime)
}

// start runs a command as a job from the first, and reports how it begins.
func (c *call) start(ctx context.Context, cmd hutch.Command, args runArgs) error {
	wait, err := c.timeout(args.Timeout, defaultWait)
	if err = cmp.Or(err, checkUntil(args.Until)); err != nil {
		return err
	}
	if args.TTY {
		// Programs told of a dumb terminal print lines, which is what a model reads.
		cmd.Terminal = &hutch.Terminal{Type: "dumb", Size: hutch.Size{Cols: 200, Rows: 50}}
	}
	if args.Until == "" && args.TTY {
		wait = min(wait, responseWait)
	} else if args.Until == "" {
		wait = min(wait, 2*time.Second) // enough to see that it failed to start
	}
	job, err := c.box.Session(c.opts.Session).Start(ctx, cmd)
	if err != nil {
		return err
	}
	defer killIfCancelled(ctx, job)
	if args.Stdin != "" {
		// A job need not read all of its input.
		if err := c.send(ctx, job, args.Stdin, args.TTY, !args.TTY); err != nil && !errors.Is(err, fs.ErrClosed) {
			c.remark("%v", err)
		}
	}
	if err := c.watch(ctx, job, watchOptions{timeout: wait, until: args.Until, pause: true}); err != nil {
		return err
	}
	return c.report(ctx, job, nil)
}

// killIfCancelled ends a job whose id the model will never get.
func killIfCancelled(ctx context.Context, job *hutch.Job) {
	if ctx.Err() != nil {
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		job.Kill(killing)
	}
}
