package link

import "context"

type visitKey struct{}

// Visit marks the opening of a sandbox by a caller that will start no command,
// and so may well lack the keys. It goes ahead without them, and leaves alone
// the route that the jobs have.
func Visit(ctx context.Context) context.Context { return context.WithValue(ctx, visitKey{}, true) }

// IsVisit reports whether ctx comes from [Visit].
func IsVisit(ctx context.Context) bool { return ctx.Value(visitKey{}) != nil }
