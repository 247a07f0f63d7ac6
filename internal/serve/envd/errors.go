package envd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A code is a kind of failure: its name in the Connect protocol, and its status
// there and on the plain routes.
type code struct {
	name   string
	status int
}

var (
	invalidArgument    = code{"invalid_argument", http.StatusBadRequest}
	failedPrecondition = code{"failed_precondition", http.StatusBadRequest}
	unauthenticated    = code{"unauthenticated", http.StatusUnauthorized}
	permissionDenied   = code{"permission_denied", http.StatusForbidden}
	notFound           = code{"not_found", http.StatusNotFound}
	alreadyExists      = code{"already_exists", http.StatusConflict}
	canceled           = code{"canceled", 499}
	internal           = code{"internal", http.StatusInternalServerError}
	unimplemented      = code{"unimplemented", http.StatusNotImplemented}
	deadlineExceeded   = code{"deadline_exceeded", http.StatusGatewayTimeout}
	wrongType          = code{"unimplemented", http.StatusUnsupportedMediaType}
	// The SDKs take resource_exhausted for a rate limit, and advise waiting.
	outOfRange = code{"out_of_range", http.StatusRequestEntityTooLarge}
	noSpace    = code{"internal", http.StatusInsufficientStorage}
	// To the SDKs, 502 is a sandbox that no longer runs.
	unavailable = code{"unavailable", http.StatusBadGateway}
)

// A failure is an error as the client is to see it.
type failure struct {
	code
	message string
}

func (f *failure) Error() string { return f.message }

func (f *failure) MarshalJSON() ([]byte, error) {
	return json.Marshal(object{"code": f.name, "message": f.message})
}

func failf(c code, format string, args ...any) error {
	return &failure{c, fmt.Sprintf(format, args...)}
}

var errBadReply = failf(internal, "the sandbox's reply makes no sense; make a new sandbox")

// guestCodes sorts the guest's errors. The first match wins.
var guestCodes = []struct {
	err  error
	code code
}{
	{syscall.EISDIR, invalidArgument},
	{syscall.ENOTDIR, invalidArgument},
	{syscall.ENOTEMPTY, failedPrecondition},
	{syscall.EROFS, permissionDenied},
	{syscall.ENOSPC, noSpace},
	{fs.ErrNotExist, notFound},
	{fs.ErrExist, alreadyExists},
	{fs.ErrPermission, permissionDenied},
	{fs.ErrInvalid, invalidArgument},
	{fs.ErrClosed, failedPrecondition},
	{errors.ErrUnsupported, unimplemented},
}

func (c *call) explain(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if guest, ok := errors.AsType[*wire.Error](err); ok {
		if guest.Code == wire.NoUser {
			return &failure{unauthenticated, guest.Error()}
		}
		for _, known := range guestCodes {
			if errors.Is(guest, known.err) {
				return &failure{known.code, guest.Error()}
			}
		}
		return &failure{internal, guest.Error()}
	}
	switch {
	case errors.Is(err, hutch.ErrLost), errors.Is(err, hutch.ErrClosed), errors.Is(err, hutch.ErrNotFound):
		return &failure{unavailable, "the sandbox is not running"}
	case errors.Is(err, context.DeadlineExceeded):
		return &failure{deadlineExceeded, "the call ran past its timeout"}
	case errors.Is(err, context.Canceled):
		return &failure{canceled, "the call was cancelled"}
	}
	if c.Log != nil {
		c.Log.Warn("a call to a sandbox failed", "sandbox", c.target.ID, "route", c.r.URL.Path, "error", err)
	}
	return &failure{internal, err.Error()}
}

func (c *call) sendJSON(status int, v any) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	json.NewEncoder(c.w).Encode(v)
}

// plain serves a route that is not part of the Connect protocol.
func plain(serve func(*call) error) func(*call) {
	return func(c *call) {
		if err := serve(c); err != nil {
			f := c.explain(err)
			c.sendJSON(f.status, object{"code": f.status, "message": f.message})
		}
	}
}

// unsupported answers in the form that the client expects.
func unsupported(c *call) {
	err := failf(unimplemented, "hutch does not support %s %q; docs/e2b.md lists the calls that it does", c.r.Method, c.r.URL.Path)
	switch {
	case c.mediaType() == streamType:
		(&sender{call: c}).finish(err)
	case strings.Contains(c.r.URL.Path, "."): // package.Service/Method
		c.sendJSON(unimplemented.status, err)
	default:
		plain(func(*call) error { return err })(c)
	}
}
