//go:build linux

package daemon

import (
	"slices"

	"github.com/hutch-sandbox/hutch/internal/guest/files"
	"github.com/hutch-sandbox/hutch/internal/guest/watch"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func (d *daemon) addWatcher(r fileRequest) (id string, _ *watch.Watcher, _ error) {
	w, err := watch.New(r.caller.User, r.path, r.Recursive, r.Describe)
	if err != nil {
		return "", nil, err
	}
	id = "w" + newID()
	return id, w, d.watchers.Add(id, w)
}

func (d *daemon) followWatch(r fileRequest) (*wire.Reply, error) {
	id, w, err := d.addWatcher(r)
	if err != nil {
		return nil, err
	}
	defer d.watchers.Remove(id)
	for err = r.stream.SendMessage(wire.Reply{}); err == nil; err = sendEvents(r.stream, w) {
		select {
		case <-w.News():
		case <-r.stream.Gone():
			return nil, nil
		}
	}
	return nil, err
}

func (d *daemon) beginWatch(r fileRequest) (*wire.Reply, error) {
	id, _, err := d.addWatcher(r)
	return &wire.Reply{Outcome: wire.Outcome{Watcher: id}}, err
}

func (d *daemon) pollWatch(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	w, err := d.watchers.Find(req.Watcher)
	if err != nil {
		return nil, err
	}
	return &wire.Reply{}, sendEvents(s, w)
}

func (d *daemon) endWatch(_ *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	return &wire.Reply{}, d.watchers.Remove(req.Watcher)
}

func sendEvents(s *wire.Stream, w *watch.Watcher) error {
	events, failure := w.Take()
	for batch := range slices.Chunk(events, files.BatchSize) {
		if err := s.SendMessage(wire.Reply{Outcome: wire.Outcome{Events: batch}}); err != nil {
			return err
		}
	}
	return failure
}
