package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// notifyWaiting sends a terminal notification for each request of box that waits for
// a person, with the command that allows it. It returns when ctx is done, so run it
// in a goroutine for as long as the sandbox's program has the terminal.
//
// A notification is one Write, of OSC 9 and a bell for the terminals that lack that.
// Neither draws anything or moves the cursor, so a full-screen program is not disturbed.
func notifyWaiting(ctx context.Context, box *hutch.Sandbox, terminal io.Writer) error {
	_, asker := (*sandbox.Handle)(box).EgressState()
	for req, err := range box.EgressRequests(ctx) {
		if err == nil && time.Now().Before(req.Deadline) {
			text := fmt.Sprintf("hutch: the sandbox asks for %s. To allow it: %s", req.Rule, egress.AllowCommand(asker.Name, req.Rule))
			_, err = io.WriteString(terminal, "\x1b]9;"+cell(text)+"\x1b\\\a")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
