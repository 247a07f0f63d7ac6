package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch"
)

const (
	maxUntil = 1000
	// maxLog is as much as the sandbox keeps of a job's output.
	maxLog = 8 << 20
	// A response is over after a silence: a short one if the last line is
	// unfinished, as a prompt is.
	promptPause = 300 * time.Millisecond
	linePause   = 1500 * time.Millisecond
)

// jobOffsets has how far the model has read each job's output.
type jobOffsets struct {
	mu   sync.Mutex
	read map[string]int64
}

func (o *jobOffsets) get(id string) int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.read[id]
}

func (o *jobOffsets) advance(id string, to int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.read == nil {
		o.read = map[string]int64{}
	}
	o.read[id] = max(o.read[id], to)
}

func checkUntil(text string) error {
	if len(text) > maxUntil {
		return fmt.Errorf("until is over %d bytes; give a short piece of the text to wait for", maxUntil)
	}
	return nil
}

// watchOptions say when to stop waiting for a job that has not ended.
type watchOptions struct {
	timeout time.Duration
	from    int64  // where the output that counts begins
	until   string // stop at this text
	pause   bool   // with no such text, stop at a silence after some output
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// watch waits for a job, and leaves its output unread.
func (c *call) watch(ctx context.Context, job *hutch.Job, w watchOptions) (err error) {
	waiting, stop := context.WithTimeout(ctx, min(w.timeout, time.Until(c.deadline)))
	defer stop()
	follow := func(onOutput func(p []byte)) error {
		_, _, err := job.Log(waiting, writerFunc(func(p []byte) (int, error) {
			onOutput(p)
			return len(p), nil
		}), hutch.LogOptions{Offset: w.from, Follow: true})
		return err
	}
	switch {
	case w.timeout == 0:
	case w.until != "":
		recent, found := "", false
		err = follow(func(p []byte) {
			recent = recent[max(0, len(recent)-4*maxUntil):] + string(p)
			if strings.Contains(recent, w.until) || strings.Contains(clean(recent), w.until) {
				found = true
				stop()
			}
		})
		if !found {
			c.remark("%q has not appeared in the new output", w.until)
		}
	case w.pause:
		silence := time.AfterFunc(w.timeout, stop)
		defer silence.Stop()
		err = follow(func(p []byte) {
			if text := clean(string(p)); text == "" || strings.HasSuffix(text, "\n") {
				silence.Reset(linePause)
			} else {
				silence.Reset(promptPause)
			}
		})
	default:
		_, err = job.Wait(waiting)
	}
	if waiting.Err() != nil {
		return ctx.Err()
	}
	return err
}

// A logPart is a stretch of a job's output.
type logPart struct {
	text          string
	next, dropped int64
}

// readLog reads at most limit bytes.
func readLog(ctx context.Context, job *hutch.Job, from int64, limit int) (part logPart, err error) {
	var text strings.Builder
	full := errors.New("full")
	part.next, part.dropped, err = job.Log(ctx, writerFunc(func(p []byte) (int, error) {
		n, _ := text.Write(p[:min(len(p), limit-text.Len())])
		if n < len(p) {
			return n, full
		}
		return n, nil
	}), hutch.LogOptions{Offset: from})
	if errors.Is(err, full) {
		err = nil
	}
	part.text = text.String()
	return part, err
}

// report gives a job's state, and a page of its output from offset or, with
// none, the start and the end of what is new.
func (c *call) report(ctx context.Context, job *hutch.Job, offset *int64) error {
	// The state is read before the log, so a job reported as ended has no more output to come.
	info, err := job.Info(ctx)
	if err != nil {
		return err
	}
	from, limit := c.offsets.get(job.ID()), maxLog
	if offset != nil {
		from, limit = *offset, maxText
	}
	part, err := readLog(ctx, job, from, limit)
	if err != nil {
		return err
	}
	more := part.next < info.LogSize
	if info.Running || more {
		n := unfinished(part.text)
		part.text, part.next = part.text[:len(part.text)-n], part.next-int64(n)
	}
	c.body = clean(part.text)
	if offset == nil && len(c.body) > maxText {
		c.body = clip(c.body, maxText)
		if name, err := c.saveLog(ctx, job); err == nil {
			c.remark("the middle of the output is left out; the job's log so far is saved in %s", name)
		} else {
			c.remark("the middle of the output is left out; job_wait with offset=%d reads it in pages", from)
		}
	}
	if part.dropped > 0 {
		c.remark("%s before this are gone: only the last %s of a job's output are kept", byteCount(part.dropped), byteCount(maxLog))
	}
	if more {
		c.remark("there is more output; job_wait with offset=%d continues", part.next)
	} else if c.body == "" {
		c.remark("no new output")
	}
	if info.Running {
		c.remark("job %s %s; output read to offset %d. job_wait reads more; job_kill ends it", info.ID, jobState(info), part.next)
	} else {
		c.remark("job %s %s", info.ID, jobState(info))
	}
	if ctx.Err() == nil {
		c.offsets.advance(job.ID(), part.next)
	}
	return nil
}

// saveLog copies a job's log to a file in the sandbox, where it can be searched.
func (c *call) saveLog(ctx context.Context, job *hutch.Job) (name string, err error) {
	all, err := readLog(ctx, job, 0, maxLog)
	if err != nil {
		return "", err
	}
	name = "/tmp/hutch-job-" + job.ID() + ".log"
	return name, c.box.WriteFile(ctx, name, strings.NewReader(all.text))
}
