package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch"
)

// locate turns a path argument into one for the sandbox's file calls.
func (c *call) locate(ctx context.Context, name string) (string, error) {
	if path.IsAbs(name) {
		return name, c.checkNotHostPath(ctx, name)
	}
	if session := c.opts.Session; session == "" || session == "default" || name == "" || name == "~" || strings.HasPrefix(name, "~/") {
		return name, nil
	}
	// The file calls know only the default session's directory.
	res, err := c.box.Session(c.opts.Session).Exec(ctx, hutch.Command{Script: ":"})
	if err != nil {
		return "", err
	}
	c.notices.add(res.Notices...)
	return strings.TrimSuffix(res.Cwd, "/") + "/" + name, nil
}

// checkNotHostPath catches a model that names a project's file as its client
// does. Writing there would succeed, and the user would never see the file.
func (c *call) checkNotHostPath(ctx context.Context, name string) error {
	if c.info.Details == nil {
		return nil
	}
	mounts := c.info.Mounts
	if c.info.Project == hutch.ProjectCopy {
		// A copy invites the same mistake as a mount.
		mounts = append(slices.Clip(mounts), hutch.Mount{Type: "bind", Source: c.info.ProjectDir, Target: c.box.ProjectPath()})
	}
	for _, m := range mounts {
		if rest, under := strings.CutPrefix(path.Clean(name)+"/", m.Source+"/"); under && m.Type == "bind" {
			if _, err := c.box.Stat(ctx, m.Source); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s is a path on the user's machine; in the sandbox it is %s", name, path.Join(m.Target, rest))
			}
		}
	}
	return nil
}

// change runs f on a file while no other call changes one.
func (c *call) change(ctx context.Context, name string, f func(name string) error) error {
	name, err := c.locate(ctx, name)
	if err != nil {
		return err
	}
	select {
	case c.writing <- struct{}{}:
		defer func() { <-c.writing }()
		return f(name)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *call) writeFile(ctx context.Context, args writeArgs) error {
	return c.change(ctx, args.Path, func(name string) error {
		if err := c.box.WriteFile(ctx, name, strings.NewReader(args.Content)); err != nil {
			return err
		}
		c.body = fmt.Sprintf("Wrote %s to %s.", byteCount(int64(len(args.Content))), name)
		return nil
	})
}

func (c *call) editFile(ctx context.Context, args editArgs) error {
	return c.change(ctx, args.Path, func(name string) error {
		f, err := c.box.OpenFile(ctx, name)
		if err != nil {
			return explainMissing(name, err)
		}
		defer f.Close()
		content, err := io.ReadAll(io.LimitReader(f, maxEdit+1))
		if err != nil {
			return err
		}
		edited, lines, err := edit(content, args)
		if err != nil {
			return fmt.Errorf("%s was not changed: %w", name, err)
		}
		if err := c.box.WriteFile(ctx, name, bytes.NewReader(edited)); err != nil {
			return err
		}
		c.body = fmt.Sprintf("Replaced %s in %s, at %s.", count(len(lines), "match", "matches"), name, listLines(lines))
		return nil
	})
}

func explainMissing(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) && !path.IsAbs(name) && !strings.HasPrefix(name, "~") {
		return fmt.Errorf("%w (a relative path starts from the shell's current directory)", err)
	}
	return err
}
