// Package hint lets an error carry advice for users of the hutch command. The
// advice is no part of the error's text, because a Go caller has no flags to pass.
package hint

import "errors"

// A Hint says what to type.
type Hint string

// The hints that several errors share.
const (
	Recreate Hint = "pass --recreate to do that"
	Stop     Hint = "hutch stop does that"
	Remove   Hint = "hutch rm does that"
	Copy     Hint = "hutch cp does that"
	Force    Hint = "hutch diff shows it and hutch apply keeps it, or pass --force to drop it"
)

type hinted struct {
	error
	hint Hint
}

func (h hinted) Unwrap() error { return h.error }

// With returns err, with the same text, carrying h.
func With(err error, h Hint) error { return hinted{err, h} }

// Explain returns the text of err, followed by its hint if it has one.
func Explain(err error) string {
	if h, ok := errors.AsType[hinted](err); ok {
		return err.Error() + "; " + string(h.hint)
	}
	return err.Error()
}
