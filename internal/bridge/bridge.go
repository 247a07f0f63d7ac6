// Package bridge lets hutch serve do what package hutch does not export.
package bridge

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// Root is a Calls[hutch.Config, *hutch.Sandbox], set as package hutch is
// initialised. It has no type because that package imports this one.
var Root any

// Calls reach into package hutch.
type Calls[Config, Sandbox any] struct {
	// Manager returns a manager whose engine the caller must close.
	Manager func(context.Context, Config) (*sandbox.Manager, error)
	// Check finds the mistakes in settings that take no engine to see.
	Check func(context.Context, Config) error
	// Open opens a pinned sandbox: see [sandbox.Manager.Attach].
	Open func(context.Context, Config, Opening) (Sandbox, error)
	// Box returns a sandbox's connection as it is now.
	Box func(Sandbox) *sandbox.Box
	// Exchange starts a stateless exchange with the guest.
	Exchange func(Sandbox, context.Context, wire.Request) (*wire.Stream, error)
}

// An Opening says how to open a pinned sandbox.
type Opening struct {
	// New makes the sandbox. Otherwise it must be running.
	New bool
	// Alone keeps the saved egress rules and secrets from a new sandbox.
	Alone bool
}
