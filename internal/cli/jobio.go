package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/sandbox/capture"
)

// logSize is how much of a job's output the sandbox keeps.
const logSize = 8 << 20

func (a *app) logsCommand() *cobra.Command {
	var opts hutch.LogOptions
	tail := -1
	cmd := a.onJob(&cobra.Command{
		Use:   "logs [flags] JOB",
		Short: "Print a job's output",
		Long:  "Print what a job has written to stdout and stderr. The last 8 MiB are kept.",
		Example: `  hutch logs k3x7q2ma
  hutch logs -n web -f --tail 20 k3x7q2ma`,
		Args: takes(1, 1),
	}, func(ctx context.Context, job *hutch.Job, _ []string) (err error) {
		if tail >= 0 {
			if opts.Offset, err = printTail(ctx, job, tail); err != nil || !opts.Follow {
				return err
			}
		}
		_, dropped, err := job.Log(ctx, os.Stdout, opts)
		if dropped > 0 {
			a.say(fmt.Sprintf("%d bytes are missing, because a log keeps only the last 8 MiB", dropped))
		}
		return err
	})
	cmd.Flags().BoolVarP(&opts.Follow, "follow", "f", false, "go on until the job ends")
	cmd.Flags().Func("offset", "start after this many `BYTES`, or if negative that far from the end", func(s string) (err error) {
		if opts.Offset, err = strconv.ParseInt(s, 10, 64); err != nil {
			return errors.New("write a number of bytes")
		}
		return nil
	})
	cmd.Flags().Func("tail", "start this many `LINES` from the end", func(s string) (err error) {
		if tail, err = strconv.Atoi(s); err != nil || tail < 0 {
			return errors.New("write a number of lines")
		}
		return nil
	})
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if tail >= 0 && cmd.Flags().Changed("offset") {
			return errors.New("--offset and --tail both say where to start; give one of them")
		}
		return nil
	}
	return cmd
}

// printTail prints the last n lines so far, and returns the offset after them.
func printTail(ctx context.Context, job *hutch.Job, n int) (next int64, err error) {
	kept := capture.New(nil, 2*logSize) // bounded, since the sandbox is not trusted
	if next, _, err = job.Log(ctx, captureWriter{kept}, hutch.LogOptions{Offset: -logSize}); err == nil {
		_, err = io.WriteString(os.Stdout, lastLines(kept.String(), n))
	}
	return next, err
}

type captureWriter struct{ out *capture.Output }

func (w captureWriter) Write(p []byte) (int, error) { return len(p), w.out.Write(p) }

func lastLines(text string, n int) string {
	start := len(text)
	for ; n > 0 && start > 0; n-- {
		start = strings.LastIndexByte(text[:start-1], '\n') + 1
	}
	return text[start:]
}

func (a *app) sendCommand() *cobra.Command {
	var thenClose bool
	cmd := a.onJob(&cobra.Command{
		Use:   "send [flags] JOB [TEXT]",
		Short: "Write to a job's stdin",
		Long:  "Write TEXT and a newline to a job's stdin. Without TEXT, copy hutch's own stdin\nthere, byte for byte.",
		Example: `  job=$(hutch exec --detach -t python3)
  hutch send $job 'print(6 * 7)'
  printf '\003' | hutch send $job      # Ctrl-C
  hutch send --close $job`,
		Args: takes(1, 2),
	}, func(ctx context.Context, job *hutch.Job, text []string) error {
		info, err := job.Info(ctx)
		switch {
		case err != nil:
		case len(text) > 0 && info.Terminal:
			err = job.Write(ctx, strings.NewReader(text[0]+"\r")) // what the Enter key sends
		case len(text) > 0:
			err = job.Write(ctx, strings.NewReader(text[0]+"\n"))
		case !thenClose || !isTerminal(os.Stdin):
			err = job.Write(ctx, stdin(ctx))
		}
		if err == nil && thenClose {
			err = job.CloseStdin(ctx)
		}
		return err
	})
	cmd.Flags().BoolVar(&thenClose, "close", false, "then end the job's input; on a terminal, type Ctrl-D")
	return cmd
}
