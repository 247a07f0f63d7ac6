package hutch

import (
	"errors"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// The errors that a caller may act on. Test for them with [errors.Is]. Those
// about files and jobs match [io/fs.ErrNotExist] and its kin.
var (
	// ErrNotFound is a sandbox or a snapshot that does not exist.
	ErrNotFound = sandbox.ErrNotFound
	// ErrChanged is a setting that takes [Config.Recreate]. See [ChangeError].
	ErrChanged = sandbox.ErrChanged
	// ErrLost means that the container or its engine went away in the middle of
	// a call, whose work may be partly done. The next call brings the sandbox back.
	ErrLost = wire.ErrLost
	// ErrClosed is a call after [Sandbox.Close].
	ErrClosed = sandbox.ErrClosed
)

// An EngineError means that no container engine answered.
type EngineError struct {
	// Tried has each address, with why it would not do.
	Tried []string
	cause error
}

func (e *EngineError) Error() string {
	if e.cause == nil {
		return (&engine.UnavailableError{Engine: "a container engine", Tried: e.Tried}).Error()
	}
	return e.cause.Error()
}

// Unwrap returns the underlying error, or nil.
func (e *EngineError) Unwrap() error { return e.cause }

// A ChangeError means that a sandbox exists with settings that only a new
// container can change, which [Config.Recreate] asks for. It matches [ErrChanged].
type ChangeError struct {
	// Name is the sandbox's.
	Name string
	// Settings has the keys of those that differ, as a config file writes them:
	// "volumes" or "shm_size", for example.
	Settings []string
	cause    error
}

func (e *ChangeError) Error() string { return e.Unwrap().Error() }

// Unwrap returns an error that matches [ErrChanged].
func (e *ChangeError) Unwrap() error {
	if e.cause == nil {
		return &sandbox.ChangeError{Name: e.Name, Changes: e.Settings}
	}
	return e.cause
}

// exported gives an error the form that this package promises.
func exported(err error) error {
	if unavailable, ok := errors.AsType[*engine.UnavailableError](err); ok {
		return &EngineError{Tried: unavailable.Tried, cause: err}
	}
	if changed, ok := errors.AsType[*sandbox.ChangeError](err); ok {
		e := &ChangeError{Name: changed.Name, cause: err}
		for _, change := range changed.Changes {
			key, _, _ := strings.Cut(change, " ")
			e.Settings = append(e.Settings, key)
		}
		return e
	}
	return err
}
