package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
)

func (c *call) listSessions(ctx context.Context, _ struct{}) error {
	sessions, err := c.box.Sessions(ctx)
	var list strings.Builder
	for _, s := range sessions {
		fmt.Fprintf(&list, "%q is in %q", s.Name, s.Cwd)
		if s.Name == cmp.Or(c.opts.Session, "default") {
			list.WriteString(" (yours)")
		}
		list.WriteString("\n")
	}
	if err == nil {
		c.body = cmp.Or(clip(list.String(), maxText), "No session has begun.")
	}
	return err
}

// resetSession acts on the client's own session alone, since another may be a person's.
func (c *call) resetSession(ctx context.Context, _ struct{}) error {
	session := c.box.Session(c.opts.Session)
	if err := session.Reset(ctx); err != nil {
		return err
	}
	res, err := session.Run(ctx, ":")
	if err != nil {
		return err
	}
	c.notices.add(res.Notices...)
	c.body = fmt.Sprintf("The shell has started afresh, in %q. Files and jobs are as they were.", res.Cwd)
	return nil
}
