package envd

import (
	"cmp"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// Protobuf's JSON may name a field in either style.
type watchRequest struct {
	Path         string
	Recursive    bool
	IncludeEntry bool
	SnakeInclude bool `json:"include_entry"`
}

func (w *watchRequest) request(op wire.Op) (wire.Request, error) {
	path := cmp.Or(w.Path, ".")
	req := wire.Request{Op: op, Path: wire.Text(path), Recursive: w.Recursive}
	req.Describe = w.IncludeEntry || w.SnakeInclude
	return req, checkPaths(path)
}

type watcherRequest struct {
	WatcherID string
	SnakeID   string `json:"watcher_id"`
}

func (w *watcherRequest) request(op wire.Op) wire.Request {
	return wire.Request{Op: op, Stateless: wire.Stateless{Watcher: cmp.Or(w.WatcherID, w.SnakeID)}}
}

type fileEvent struct {
	Name  string     `json:"name"`
	Type  string     `json:"type,omitzero"`
	Entry *entryInfo `json:"entry,omitzero"`
}

var eventTypes = map[string]string{
	"create": "EVENT_TYPE_CREATE", "write": "EVENT_TYPE_WRITE", "remove": "EVENT_TYPE_REMOVE",
	"rename": "EVENT_TYPE_RENAME", "chmod": "EVENT_TYPE_CHMOD",
}

func describeEvent(e wire.Event) fileEvent {
	return fileEvent{Name: string(e.Name), Type: eventTypes[e.Change], Entry: describe(e.Entry)}
}

func watchDir(out *sender, req *watchRequest) error {
	ask, err := req.request(wire.OpWatch)
	if err != nil {
		return err
	}
	return out.do(ask, func(s *wire.Stream) error {
		if _, err := s.RecvReply(nil); err != nil {
			return err
		} else if err := out.send(object{"start": object{}}); err != nil {
			return err
		}
		out.keepAlive(object{"keepalive": object{}})
		for {
			reply, err := s.RecvReply(nil)
			if err != nil {
				return err
			}
			for _, e := range reply.Events {
				if err := out.send(object{"filesystem": describeEvent(e)}); err != nil {
					return err
				}
			}
		}
	})
}

func createWatcher(c *call, req *watchRequest) (object, error) {
	ask, err := req.request(wire.OpWatchBegin)
	if err != nil {
		return nil, err
	}
	reply, err := c.ask(ask)
	if err != nil {
		return nil, err
	}
	return object{"watcherId": reply.Watcher}, nil
}

func getWatcherEvents(c *call, req *watcherRequest) (object, error) {
	events := []fileEvent{}
	err := c.gather(req.request(wire.OpWatchPoll), func(reply *wire.Reply) (size int) {
		for _, e := range reply.Events {
			event := describeEvent(e)
			events, size = append(events, event), size+100+len(event.Name)+event.Entry.weight()
		}
		return size
	})
	return object{"events": events}, err
}

func removeWatcher(c *call, req *watcherRequest) (object, error) {
	_, err := c.ask(req.request(wire.OpWatchEnd))
	return nil, err
}
