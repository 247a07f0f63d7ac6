//go:build !unix

package keeper

import "context"

// With changes nothing here, where a process cannot inherit a socket.
func With(ctx context.Context, _ func(string)) context.Context { return ctx }
