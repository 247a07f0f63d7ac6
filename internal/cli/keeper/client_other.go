//go:build !unix

package keeper

import "github.com/hutch-sandbox/hutch/internal/sandbox/link"

// Relay is nil here, where a process cannot inherit a socket.
func Relay(bool, func(string)) link.Relay { return nil }
