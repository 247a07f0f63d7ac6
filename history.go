package hutch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/history"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// An Event is one command or file write that went through hutch. What a command
// does in its turn is no event.
type Event struct {
	Time time.Time `json:"time"`
	// Kind is "command"; "write", "copy", "mkdir", "move" or "remove" for files; or
	// "apply", "sync" or "discard" for a project.
	Kind string `json:"kind"`
	// Text is the command or the paths, up to 4 KiB. Variables, input and output are not kept.
	Text    string `json:"text"`
	Session string `json:"session,omitzero"`
	// Job is the id of the job that a command has become.
	Job string `json:"job,omitzero"`
	// Ended is zero, and ExitCode is -1, if hutch has not seen the end. It sees a job's when
	// it is asked about that job. For all but commands, ExitCode is 0 or 1.
	Ended    time.Time `json:"ended,omitzero"`
	ExitCode int       `json:"exit_code"`
	Error    string    `json:"error,omitzero"`
}

// History returns the events of the sandbox that cfg names, oldest first, without starting it.
// They are kept while [Config.History] is on, in a log of about 4 MiB on the host, until [Purge].
func History(ctx context.Context, cfg Config) ([]Event, error) {
	if cfg.Name == "" {
		return nil, fmt.Errorf("the sandbox with no name was %w; give its name", ErrNotFound)
	}
	m, err := sandbox.Locate(sandbox.ConfigFrom(cfg))
	if err != nil {
		return nil, err
	}
	return readHistory(m.History(m.ID()))
}

// History returns the sandbox's events, as the function [History] does. A throwaway's go with it.
func (s *Sandbox) History(ctx context.Context) ([]Event, error) {
	log, on := s.handle().History()
	if !on {
		return nil, nil
	}
	if _, err := s.Jobs(ctx); err != nil {
		return nil, err
	}
	return readHistory(log)
}

func readHistory(log history.Log) (events []Event, err error) {
	logged, err := log.Events()
	for _, e := range logged {
		events = append(events, Event(e))
	}
	return events, err
}

// log adds to the history, if there is one. The work goes on without it, as on a full disk.
func (s *Sandbox) log(id string, e history.Event) {
	if log, on := s.handle().History(); on {
		e.Time = time.Now().UTC()
		if err := log.Append(id, e); err != nil {
			s.notify([]string{"the history has a gap: " + err.Error()})
		}
	}
}

// logCommand logs a command that is about to start. It returns the id for logResult, or "" if there is no history.
func (s *Session) logCommand(cmd *Command) (id string) {
	if _, on := s.sandbox.handle().History(); !on {
		return ""
	}
	words := slices.Clone(cmd.Argv)
	for i, word := range words {
		if quoted := strconv.Quote(word); word == "" || quoted != `"`+word+`"` || strings.ContainsAny(word, " '") {
			words[i] = quoted
		}
	}
	id = rand.Text()[:12]
	text := cmp.Or(cmd.Script, strings.Join(words, " "), "(an interactive shell)")
	s.sandbox.log(id, history.Event{Kind: "command", Text: text, Session: s.name, ExitCode: -1})
	return id
}

// logResult logs how a command has ended, or which job it has become. res may be nil.
func (s *Sandbox) logResult(id string, res *Result, err error) {
	if id == "" {
		return
	}
	e := history.Event{ExitCode: -1, Ended: time.Now().UTC()}
	if res != nil && res.Job != nil {
		e.Job, e.Ended = res.Job.id, time.Time{}
	} else if res != nil {
		e.ExitCode = res.ExitCode
	}
	if err != nil {
		e.Error = err.Error()
	}
	s.log(id, e)
}

// logEndedJobs logs the ends that the history lacks.
func (s *Sandbox) logEndedJobs(jobs ...JobInfo) {
	log, on := s.handle().History()
	if !on || !slices.ContainsFunc(jobs, func(j JobInfo) bool { return !j.Running }) {
		return
	}
	events, _ := log.Events()
	open := map[string]bool{}
	for _, e := range events {
		open[e.Job] = e.Job != "" && e.Ended.IsZero()
	}
	for _, j := range jobs {
		if !j.Running && open[j.ID] {
			open[j.ID] = false
			s.log("", history.Event{Job: j.ID, Ended: j.Ended.UTC(), ExitCode: j.ExitCode})
		}
	}
}

// logWrite logs a change to the sandbox's files that is over, and returns its error.
func (s *Sandbox) logWrite(kind, text string, err error) error {
	e := history.Event{Kind: kind, Text: text, Ended: time.Now().UTC()}
	if err != nil {
		e.ExitCode, e.Error = 1, err.Error()
	}
	s.log("", e)
	s.handle().SweepProject()
	return err
}
