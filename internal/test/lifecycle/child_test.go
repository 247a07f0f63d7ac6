package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

const errandVariable = "LIFECYCLE_ERRAND"

// An errand is what another process does: open a sandbox, and run a script.
type errand struct {
	hutch.Config
	Guest, Progress struct{} // to hide the functions from JSON
	Script          string
	Purge           bool // in place of all that
	UID             int  // to become, if not 0
}

func TestMain(m *testing.M) {
	text := os.Getenv(errandVariable)
	if text == "" {
		os.Exit(m.Run())
	}
	if err := runErrand(text); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func runErrand(text string) error {
	var e errand
	guest, err := os.ReadFile(filepath.Join(os.Getenv("HUTCH_GUEST"), guestbin.FileName(runtime.GOARCH)))
	if err = cmp.Or(err, json.Unmarshal([]byte(text), &e)); err == nil && e.UID != 0 {
		err = cmp.Or(syscall.Setgid(e.UID), syscall.Setuid(e.UID))
	}
	if err != nil {
		return err
	}
	e.Config.Guest = func(string) ([]byte, error) { return guest, nil }
	if e.Purge {
		return hutch.Purge(context.Background(), e.Config)
	}
	box, err := hutch.Open(context.Background(), e.Config)
	if err != nil {
		return err
	}
	_, err = box.Exec(context.Background(), hutch.Command{Script: e.Script, Stdout: os.Stdout, MergeOutput: true})
	return cmp.Or(err, box.Close())
}

type child struct {
	*exec.Cmd
	output bytes.Buffer
}

// command prepares a process for the errand.
func (e errand) command(t *testing.T) *child {
	text, err := json.Marshal(e)
	must(t, err)
	c := &child{Cmd: exec.CommandContext(t.Context(), os.Args[0])}
	// The race detector would wait a second at each exit.
	c.Env = append(os.Environ(), append(testbox.Env(t, e.Config), errandVariable+"="+string(text), "GORACE=atexit_sleep_ms=0")...)
	c.Stdout, c.Stderr = &c.output, &c.output
	return c
}

func (e errand) start(t *testing.T) *child {
	c := e.command(t)
	must(t, c.Start())
	return c
}

// result waits for a child that must succeed, and returns what it printed.
func (c *child) result(t *testing.T) string {
	t.Helper()
	if err := c.Wait(); err != nil {
		t.Fatalf("the other process: %v\n%s", err, &c.output)
	}
	return strings.TrimSuffix(c.output.String(), "\n")
}

// killBefore opens cfg in another process, and kills that as it sends text.
func (r *relay) killBefore(t *testing.T, text string, cfg hutch.Config) {
	t.Helper()
	c, reached, dead := errand{Config: cfg, Script: "true"}.command(t), make(chan struct{}), make(chan struct{})
	r.before(text, func() bool {
		close(reached)
		<-dead
		return false
	})
	must(t, c.Start())
	go func() {
		c.Wait()
		close(dead)
	}()
	select {
	case <-reached:
		c.Process.Kill()
		<-dead
	case <-dead:
		t.Fatalf("the other process ended without sending %q\n%s", text, &c.output)
	}
}
