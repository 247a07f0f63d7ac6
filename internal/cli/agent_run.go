package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/agent/attach"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/host/hint"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// runHeadless runs the agent as hutch exec would, so that its stdout is fit for a pipe.
func (l *launch) runHeadless(ctx context.Context, box *hutch.Sandbox, cmd hutch.Command) error {
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if !isTerminal(os.Stdin) {
		cmd.Stdin = os.Stdin
	}
	res, err := box.Session(l.agent.Session()).Exec(ctx, cmd)
	if err != nil {
		return err
	}
	l.notify(res.Notices...)
	return l.finish(ctx, box, res.ExitCode)
}

// attach gives the agent's job the terminal, until the job ends or the user leaves.
func (l *launch) attach(ctx context.Context, box *hutch.Sandbox, job *hutch.Job, again bool) error {
	stateFile, err := l.cacheFile("-" + url.PathEscape(l.agent.Name) + ".json")
	if err != nil {
		return err
	}
	var own hutch.Terminal
	release, err := l.lendTerminal(&own, true)
	if err != nil {
		return err
	}
	info, err := (&attach.Attachment{
		Job: job, Again: again, StateFile: stateFile,
		Terminal: attach.Terminal{In: os.Stdin, Out: os.Stdout, Size: own.Size, Resize: own.Resize},
		// If this fails, hutch egress pending still lists what waits.
		Aside: func(ctx context.Context, terminal io.Writer) { notifyWaiting(ctx, box, terminal) },
	}).Run(ctx)
	release()
	l.sayUnanswered(box)
	switch {
	case errors.Is(err, attach.ErrDetached), err != nil && ctx.Err() != nil:
		l.say(fmt.Sprintf("%s goes on working. The same command attaches again, and hutch kill -n %q %s ends it",
			l.agent.Name, l.cfg.Name, job.ID()))
		return ctx.Err()
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the sandbox has stopped, and %s with it; its work is kept, and the same command starts it again", l.agent.Name)
	case err != nil:
		return err
	}
	return l.finish(ctx, box, info.ExitCode)
}

// sayUnanswered names the requests that nobody has answered, since many terminals show no notification.
func (l *launch) sayUnanswered(box *hutch.Sandbox) {
	dir, asker := (*sandbox.Handle)(box).EgressState()
	questions, _ := egress.Pending(dir, &asker) // hutch egress pending would report the fault
	for _, q := range questions {
		l.say(fmt.Sprintf("the sandbox has asked for %s. To allow it: %s", q.Rule, egress.AllowCommand(asker.Name, q.Rule)))
	}
}

// finish says what the agent has changed, and returns its status.
func (l *launch) finish(ctx context.Context, box *hutch.Sandbox, code int) error {
	const cannotRun, notFound = 126, 127
	if l.agent.Package != "" && (code == cannotRun || code == notFound) {
		l.say(fmt.Sprintf("this image may lack a library that %s needs; on Alpine, add libgcc and libstdc++, or choose another with --image",
			l.agent.Name))
	}
	if err := l.summarizeProject(ctx, box); err != nil {
		// The agent has done its work, so its status stands.
		l.say("cannot say what has changed: " + hint.Explain(err))
	}
	return status(code)
}
