package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/hutch-sandbox/hutch"
)

const (
	// responseWait is how long an interactive program has to say something.
	responseWait = 5 * time.Second
	// listedEnded keeps a day's finished jobs from burying those that run.
	listedEnded = 10
)

func (c *call) listJobs(ctx context.Context, _ struct{}) error {
	jobs, err := c.box.Jobs(ctx)
	c.collectNotices(ctx)
	if err != nil {
		return err
	}
	var list strings.Builder
	ended := 0
	for _, j := range slices.Backward(jobs) {
		if !j.Running {
			ended++
			if ended > listedEnded {
				continue
			}
		}
		command := strings.Join(strings.Fields(clean(j.Command)), " ")
		fmt.Fprintf(&list, "job %s %s, %s of output: %s\n", j.ID, jobState(j), byteCount(j.LogSize), command)
	}
	c.body = cmp.Or(clip(list.String(), maxText), "There are no jobs.")
	if ended > listedEnded {
		c.remark("not listed: %s", count(ended-listedEnded, "older job that has ended", "older jobs that have ended"))
	}
	return nil
}

// collectNotices runs an empty command, because the sandbox sends its notices only
// with a command's result. One of them may say why a job is gone.
func (c *call) collectNotices(ctx context.Context) {
	if res, _ := c.box.Session(c.opts.Session).Exec(ctx, hutch.Command{Script: ":", Timeout: 2 * time.Second}); res != nil {
		c.notices.add(res.Notices...)
	}
}

func jobState(j hutch.JobInfo) string {
	switch {
	case !j.Running:
		return fmt.Sprintf("ended with exit code %d", j.ExitCode)
	case j.Terminal:
		return "is running on a terminal"
	}
	return "is running"
}

func (c *call) waitJob(ctx context.Context, args waitArgs) error {
	fallback := defaultWait
	if args.Offset != nil && args.Until == "" {
		fallback = 0
	}
	wait, err := c.timeout(args.Timeout, fallback)
	if err = cmp.Or(err, checkUntil(args.Until)); err != nil {
		return err
	}
	job := c.box.Job(args.Job)
	if _, err := job.Info(ctx); err != nil {
		c.collectNotices(ctx)
		return err
	}
	from := c.offsets.get(job.ID())
	if args.Offset != nil {
		from = *args.Offset
	}
	if err := c.watch(ctx, job, watchOptions{from: from, timeout: wait, until: args.Until}); err != nil {
		return err
	}
	return c.report(ctx, job, args.Offset)
}

func (c *call) inputJob(ctx context.Context, args inputArgs) error {
	if args.Input == "" && !args.CloseStdin {
		return errors.New("there is nothing to send; give input (a newline presses Enter) or close_stdin")
	}
	fallback := responseWait
	if args.Until != "" {
		fallback = defaultWait
	}
	wait, err := c.timeout(args.Timeout, fallback)
	if err = cmp.Or(err, checkUntil(args.Until)); err != nil {
		return err
	}
	job := c.box.Job(args.Job)
	before, err := job.Info(ctx)
	if err != nil {
		return err
	}
	if err := c.send(ctx, job, args.Input, before.Terminal, args.CloseStdin); err != nil {
		c.report(ctx, job, nil) // The job's last output may say why.
		return err
	}
	if !args.CloseStdin && !strings.ContainsFunc(args.Input, unicode.IsControl) {
		c.remark("the input had no newline, so Enter was not pressed")
	}
	if err := c.watch(ctx, job, watchOptions{from: before.LogSize, timeout: wait, until: args.Until, pause: true}); err != nil {
		return err
	}
	return c.report(ctx, job, nil)
}

// send writes to a job's stdin, for as long as the call can wait.
func (c *call) send(ctx context.Context, job *hutch.Job, text string, terminal, thenClose bool) error {
	if terminal {
		// The Enter key sends CR, and a program in raw mode takes nothing else for it.
		text = strings.NewReplacer("\r\n", "\r", "\n", "\r").Replace(text)
	}
	sending, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()
	err := job.Write(sending, strings.NewReader(text))
	if err == nil && thenClose {
		err = job.CloseStdin(sending)
	}
	if err != nil && sending.Err() != nil {
		return fmt.Errorf("job %s is not reading its input, and got only part of it", job.ID())
	}
	return err
}

func (c *call) killJob(ctx context.Context, args jobArgs) error {
	job := c.box.Job(args.Job)
	if _, err := job.Kill(ctx); err != nil {
		return err
	}
	return c.report(ctx, job, nil)
}
