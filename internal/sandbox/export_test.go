package sandbox

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// OpenOn opens c on an engine that is dialled already, and returns its record.
func OpenOn(ctx context.Context, eng engine.Engine, c Config) (*Record, error) {
	m, err := Locate(c)
	if err != nil {
		return nil, err
	}
	m.Engine = eng
	want, err := m.want(c)
	if err != nil {
		return nil, err
	}
	h, err := m.openHandle(ctx, want)
	if err != nil {
		return nil, err
	}
	return h.Conn().Record, h.Close()
}
