package sandbox

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

const addressTimeout = 30 * time.Second

// giveAddress adds a second loopback address to a proxy sandbox whose guest has asked
// for one; see network.AddAddress. Few programs need it, so a failure is only logged.
func (m *Manager) giveAddress(ctx context.Context, conn *Conn) {
	// gVisor has a network stack of its own, which no other container can change.
	if !conn.needsAddress || !conn.Record.Proxied() || strings.Contains(conn.Record.Settings.Runtime, "runsc") {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, addressTimeout)
	defer cancel()
	if err := m.helper(newID()).runAddressHelper(ctx, conn.Container); err != nil {
		m.log.Warn("cannot add a loopback address, so look-ups for IPv4 alone may fail", "sandbox", m.ID(), "error", err)
	}
}

// runAddressHelper runs the helper that m manages. It shares only the network of the
// container with that id, and runs this host's own guest in an empty image.
func (m *Manager) runAddressHelper(ctx context.Context, id string) error {
	image, err := m.makeHelperImage(ctx)
	if err != nil {
		return err
	}
	r := &Record{Version: recordVersion, Layer: helperImage, Image: *image, Settings: spec.Settings{Image: helperImage, Network: "none"}}
	defer m.discard(ctx, &Record{})
	// Podman cannot remove the sandbox while this exists, so it removes itself once it has run.
	helper, err := m.Engine.Create(ctx, engine.Spec{
		Name: m.containerName(), Image: helperImage, Labels: m.labels(r), AutoRemove: true,
		Entrypoint: []string{wire.Program}, Cmd: []string{"address"}, User: "0:0",
		Network: "container:" + id, CapDrop: []string{"ALL"}, CapAdd: []string{"NET_ADMIN"},
	})
	if err != nil {
		return err
	}
	if err := m.install(ctx, helper, r, start{why: beforeStart}); err != nil {
		return err
	}
	if err := m.Engine.Start(ctx, helper); err != nil {
		return err
	}
	for {
		c, err := m.Engine.Find(ctx, helper)
		if errors.Is(err, engine.ErrNotFound) || err == nil && !alive(c) {
			return nil
		} else if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}
