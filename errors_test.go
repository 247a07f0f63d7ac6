package hutch_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
)

func TestErrorsCanBeMadeByCallers(t *testing.T) {
	engine := &hutch.EngineError{Tried: []string{"unix:///nowhere"}}
	if !strings.Contains(engine.Error(), "unix:///nowhere") || engine.Unwrap() != nil {
		t.Errorf("the EngineError says %q, and wraps %v", engine, engine.Unwrap())
	}
	changed := &hutch.ChangeError{Name: "web", Settings: []string{"volumes"}}
	if !errors.Is(changed, hutch.ErrChanged) || !strings.Contains(changed.Error(), `"web" was made with other settings: volumes;`) {
		t.Errorf("the ChangeError says %q", changed)
	}
}

func TestAnEngineErrorHasItsCause(t *testing.T) {
	_, err := hutch.Open(t.Context(), hutch.Config{Home: t.TempDir(), Endpoint: "unix://" + t.TempDir() + "/none"})
	if failure, ok := errors.AsType[*hutch.EngineError](err); !ok || failure.Unwrap().Error() != err.Error() {
		t.Errorf("the error is %#v", err)
	}
}
