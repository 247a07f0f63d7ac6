package egress

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

const (
	// maxQuestions is how many questions are listed for one sandbox.
	maxQuestions = 32
	questionLife = 24 * time.Hour
)

// A Question is a request that no rule covers, listed for a person. [Allow] or
// [Deny] answers it, from any process. Requests that one rule would allow share one.
type Question struct {
	Sandbox Sandbox `json:"sandbox"`
	// Rule is the entry that allows it. The sandbox chose it, but it is printable ASCII.
	Rule string    `json:"rule"`
	Host string    `json:"host"`
	Port int       `json:"port"`
	Time time.Time `json:"time"`
	// Deadline is when the request stops waiting and is refused.
	Deadline time.Time `json:"deadline"`
}

// Waiting reports whether an answer now would still let the request go on.
func (q Question) Waiting() bool { return time.Now().Before(q.Deadline) }

type pendingFile struct {
	Version   int        `json:"version"`
	Questions []Question `json:"questions"` // oldest first
}

func pendingPath(dir, id string) string { return filepath.Join(dir, "pending", id+".json") }

// readQuestions takes a damaged file for an empty one: the next request asks again.
func readQuestions(dir, id string) []Question {
	var f pendingFile
	if readJSON(pendingPath(dir, id), fileVersion, &f) != nil {
		return nil
	}
	return slices.DeleteFunc(f.Questions, func(q Question) bool { return time.Since(q.Time) > questionLife })
}

func writeQuestions(dir, id string, questions []Question) error {
	if len(questions) == 0 {
		return os.RemoveAll(pendingPath(dir, id))
	}
	return writeJSON(pendingPath(dir, id), pendingFile{fileVersion, questions})
}

// enqueue lists a question. A full list gives up its oldest, unless that still
// waits, so a flood cannot push out what a person is looking at.
func enqueue(dir string, q Question) error {
	return locked(dir, func() error {
		questions := readQuestions(dir, q.Sandbox.ID)
		if i := slices.IndexFunc(questions, func(old Question) bool { return old.Rule == q.Rule }); i >= 0 {
			if questions[i].Waiting() {
				q.Time = questions[i].Time // It is not a new question.
			}
			questions = slices.Delete(questions, i, i+1)
		} else if len(questions) >= maxQuestions && questions[0].Waiting() {
			return errors.New("too many requests are waiting")
		} else if len(questions) >= maxQuestions {
			questions = questions[1:]
		}
		return writeQuestions(dir, q.Sandbox.ID, append(questions, q))
	})
}

func dequeue(dir string, sandbox Sandbox, answered func(Question) bool) error {
	return locked(dir, func() error {
		questions := readQuestions(dir, sandbox.ID)
		if left := slices.DeleteFunc(slices.Clone(questions), answered); len(left) < len(questions) {
			return writeQuestions(dir, sandbox.ID, left)
		}
		return nil
	})
}

// dropAnswered removes the questions that new entries of the two lists answer.
func dropAnswered(dir string, sandbox *Sandbox, allow, deny []string) error {
	allowed, _ := policy.Parse(allow...) // They have been saved, so they are valid.
	denied, _ := policy.Parse(deny...)
	answers := policy.New(allowed, denied)
	ids, err := askers(dir, sandbox)
	for _, id := range ids {
		err = errors.Join(err, dequeue(dir, Sandbox{ID: id}, func(q Question) bool { return q.answeredBy(answers) }))
	}
	return err
}

func (q Question) answeredBy(p *policy.Policy) bool {
	asked, err := policy.Parse(q.Rule)
	if err != nil {
		return true
	}
	t := policy.Target{Host: q.Host, Port: q.Port}
	if !asked[0].Narrow() {
		return p.Connect(t).Verdict != policy.Unlisted
	}
	return p.Request(policy.Request{Target: t, Method: asked[0].Methods, Path: asked[0].Path}).Verdict != policy.Unlisted
}

// askers returns the id of the sandbox, or if it is nil of all that have questions.
func askers(dir string, sandbox *Sandbox) (ids []string, err error) {
	if sandbox != nil {
		return []string{sandbox.ID}, sandbox.check()
	}
	files, err := os.ReadDir(filepath.Join(dir, "pending"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list the pending egress requests: %w", err)
	}
	for _, f := range files {
		if id, ok := strings.CutSuffix(f.Name(), ".json"); ok && id != "" && id[0] != '.' {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// Pending returns a sandbox's unanswered questions, or with nil every sandbox's, oldest first.
func Pending(dir string, sandbox *Sandbox) ([]Question, error) {
	ids, err := askers(dir, sandbox)
	if err != nil {
		return nil, err
	}
	var all []Question
	for _, id := range ids {
		all = append(all, readQuestions(dir, id)...)
	}
	slices.SortStableFunc(all, func(a, b Question) int { return a.Time.Compare(b.Time) })
	return all, nil
}

// Follow yields what [Pending] returns, and then each new question, until ctx ends.
// One that is asked again after its wait is over counts as new. However long the
// caller takes over one, it is not given another that was answered meanwhile. An
// error is the last thing yielded.
func Follow(ctx context.Context, dir string, sandbox *Sandbox) iter.Seq2[Question, error] {
	return func(yield func(Question, error) bool) {
		var seen []Question
		for tick := time.Tick(pollInterval); ctx.Err() == nil; {
			questions, err := Pending(dir, sandbox)
			if err != nil {
				yield(Question{}, err)
				return
			}
			seen = slices.DeleteFunc(seen, func(q Question) bool { return !slices.ContainsFunc(questions, q.same) })
			if i := slices.IndexFunc(questions, func(q Question) bool { return !slices.ContainsFunc(seen, q.same) }); i >= 0 {
				if seen = append(seen, questions[i]); !yield(questions[i], nil) {
					return
				}
				continue
			}
			select {
			case <-ctx.Done():
			case <-tick:
			}
		}
	}
}

func (q Question) same(other Question) bool {
	return q.Sandbox.ID == other.Sandbox.ID && q.Rule == other.Rule && q.Time.Equal(other.Time)
}
