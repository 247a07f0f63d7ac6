package hutch

import (
	"errors"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// The errors that a caller may act on. Test for them with [errors.Is]. Those
// about files and jobs match [io/fs.ErrNotExist] and its kin.
var (
	// ErrNotFound is a sandbox or a snapshot that does not exist.
	ErrNotFound = sandbox.ErrNotFound
	// ErrChanged is a setting that takes [Config.Recreate].
	ErrChanged = sandbox.ErrChanged
	// ErrLost means that the container or its engine went away in the middle of
	// a call, whose work may be partly done. The next call brings the sandbox back.
	ErrLost = wire.ErrLost
	// ErrClosed is a call after [Sandbox.Close].
	ErrClosed = errors.New("the sandbox has been closed")
)

// An EngineError means that no container engine answered.
type EngineError struct {
	// Tried has each address, with why it would not do.
	Tried []string
	cause error
}

func (e *EngineError) Error() string { return e.cause.Error() }

// exported gives an error the form that this package promises.
func exported(err error) error {
	if unavailable, ok := errors.AsType[*engine.UnavailableError](err); ok {
		return &EngineError{Tried: unavailable.Tried, cause: err}
	}
	return err
}
