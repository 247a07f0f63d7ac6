package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

func (a *app) pendingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pending [flags]",
		Short: "List the requests that await your answer",
		Long: `With egress.ask, a request that no rule covers waits 30 seconds for you. It is
listed until you answer with hutch egress allow or deny, or for a day.`,
		Example: `  hutch egress pending
  hutch egress allow -n web example.com`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			s, err := a.egressState(a.name)
			if err != nil {
				return err
			}
			questions, err := egress.Pending(s.dir, s.sandbox)
			if err != nil {
				return err
			}
			return a.printQuestions(questions)
		},
	}
	a.nameFlag(cmd, usageScope)
	a.jsonFlag(cmd)
	return cmd
}

type questionJSON struct {
	Sandbox   string    `json:"sandbox"`
	SandboxID string    `json:"sandbox_id"`
	Rule      string    `json:"rule"`
	Host      string    `json:"host"`
	Port      int       `json:"port"`
	Time      time.Time `json:"time"`
	Waiting   bool      `json:"waiting"`
}

func (a *app) printQuestions(questions []egress.Question) error {
	list, t := []questionJSON{}, table{{"SANDBOX", "RULE", "ASKED", "STATE"}}
	for _, q := range questions {
		list = append(list, questionJSON{q.Sandbox.Name, q.Sandbox.ID, q.Rule, q.Host, q.Port, q.Time, q.Waiting()})
		t.add(askerName(q), q.Rule, formatAge(q.Time), questionState(q))
	}
	if a.json {
		return printJSON(list)
	}
	err := t.print()
	if len(questions) > 0 {
		a.say("answer with hutch egress allow -n SANDBOX RULE, with deny in place of allow, or at the prompt of hutch egress ask")
	}
	if slices.ContainsFunc(questions, func(q egress.Question) bool { return q.Sandbox.Name == "" }) {
		a.say("a throwaway has no name for -n, so answer for it at that prompt, or for all sandboxes")
	}
	return err
}

func askerName(q egress.Question) string { return cmp.Or(q.Sandbox.Name, q.Sandbox.ID) }

func questionState(q egress.Question) string {
	if q.Waiting() {
		return "waiting"
	}
	return "refused for now"
}

func (a *app) askCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ask [flags]",
		Short: "Answer requests at a prompt, as they come",
		Long: `Ask about each pending request, and then about each new one, until Ctrl-C. The
answer is saved for that sandbox alone: y allows, n denies, and Enter skips.`,
		Example:           "  hutch egress ask -n web",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.egressState(a.name)
			if err != nil {
				return err
			}
			a.say("watching the requests of " + s.scope() + "; Ctrl-C ends this")
			return cmp.Or(s.prompt(cmd.Context()), cmd.Context().Err())
		},
	}
	a.nameFlag(cmd, usageScope)
	return cmd
}

// prompt asks about questions until ctx is done or the input ends.
func (s *egressState) prompt(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A line that comes while no question is open is dropped. It was typed unseen,
	// and must not answer whatever the sandbox asks next.
	open := make(chan chan string, 1)
	go func() {
		defer cancel()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			select {
			case answer := <-open:
				answer <- lines.Text()
			default:
			}
		}
	}()
	for q, err := range egress.Follow(ctx, s.dir, s.sandbox) {
		if err != nil {
			return err
		}
		answer := make(chan string, 1)
		open <- answer
		fmt.Fprintf(os.Stderr, "%s asks for %s (%s). Allow it? [y/n, Enter to skip] ", cell(askerName(q)), cell(q.Rule), questionState(q))
		select {
		case line := <-answer:
			err = s.answer(q, line)
		case <-ctx.Done():
			if len(answer) > 0 { // The input has ended just after it.
				err = s.answer(q, <-answer)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *egressState) answer(q egress.Question, line string) (err error) {
	verb := "skipped"
	switch strings.ToLower(strings.TrimSpace(line)) {
	case "y", "yes":
		verb = "allowed"
		_, err = egress.Allow(s.dir, &q.Sandbox, q.Rule)
	case "n", "no":
		verb = "denied"
		_, err = egress.Deny(s.dir, &q.Sandbox, q.Rule)
	}
	if err != nil {
		return err
	}
	return printLine("%s %s for the sandbox %s", verb, q.Rule, askerName(q))
}
