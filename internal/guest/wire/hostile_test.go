package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"unicode"
)

// firstStream is the number of the first stream that a host opens.
const firstStream = 3

func rawFrame(id uint32, kind Kind, payload []byte) []byte {
	header := append(binary.BigEndian.AppendUint32(nil, id), byte(kind))
	return append(binary.BigEndian.AppendUint32(header, uint32(len(payload))), payload...)
}

// rawPeer returns a host with one stream open, and the bare far end of its pipe.
func rawPeer(t *testing.T, handle func(*Stream)) (*Conn, *Stream, net.Conn) {
	near, far := net.Pipe()
	host := NewConn(near, Host, handle)
	t.Cleanup(func() { host.Close() })
	return host, mustOpen(t, host, Request{}), far
}

// held is the memory that a connection's queues pin.
func held(c *Conn) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.streams {
		for _, f := range s.queue {
			n += cap(f.payload) + 32
		}
	}
	return n + len(c.backlog)
}

func TestBrokenLimits(t *testing.T) {
	half := make([]byte, MaxFrame/2) // the size that wastes most of a buffer
	for name, c := range map[string]struct {
		frame  func(n uint32) []byte
		most   uint32 // frames
		memory int
		want   string
	}{
		"huge frame":          {func(uint32) []byte { return []byte{0, 0, 0, 3, 18, 255, 255, 255, 255} }, 1, 0, "over the limit"},
		"our stream":          {func(uint32) []byte { return rawFrame(firstStream, Data, half) }, 32, 2 * hostWindow, "overran"},
		"its stream":          {func(uint32) []byte { return rawFrame(2, Data, half) }, 8, 2 * guestWindow, "overran"},
		"its stream, widened": {func(uint32) []byte { return append(rawFrame(2, kindWiden, nil), rawFrame(2, Data, half)...) }, 8, 2 * guestWindow, "overran"},
		"empty frames":        {func(uint32) []byte { return rawFrame(2, Data, nil) }, guestWindow/frameCost + 1, guestWindow, "overran"},
		"many streams":        {func(n uint32) []byte { return rawFrame(2*n+2, Data, nil) }, MaxGuestStreams + 1, guestWindow, "too many streams"},
		"credit, not owed":    {func(uint32) []byte { return rawFrame(firstStream, kindCredit, []byte{255, 255, 255, 255}) }, 1, 0, "did not owe"},
		"credit, wrong shape": {func(uint32) []byte { return rawFrame(firstStream, kindCredit, []byte{1}) }, 1, 0, "did not owe"},
	} {
		synctest.Test(t, func(t *testing.T) {
			host, ours, far := rawPeer(t, func(s *Stream) { <-s.Gone() })
			go io.Copy(io.Discard, far)
			for n := range c.most {
				if closed(host.Done()) || held(host) > c.memory {
					t.Fatalf("%s: after %d frames the connection has ended, or holds %d bytes", name, n, held(host))
				}
				far.Write(c.frame(n))
			}
			synctest.Wait()
			if err := ours.Send(Data, nil); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}

func TestPeerThatNeverReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, ours, far := rawPeer(t, nil)
		go ours.Pipe().Write(make([]byte, hostWindow))
		if synctest.Wait(); held(host) > softBacklog+MaxFrame+1000 {
			t.Errorf("a sender has queued %d bytes", held(host))
		}

		// Frames that cannot wait pile up, but only so far.
		for held(host) <= hardBacklog+MaxFrame {
			host.mu.Lock()
			host.queueLocked(ours.id, kindCredit, make([]byte, MaxFrame))
			host.mu.Unlock()
		}
		far.Write(rawFrame(firstStream, Data, nil))
		if _, _, err := ours.Recv(); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "does not read") {
			t.Errorf("got %v", err)
		}
	})
}

func TestStrayFramesAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handled []uint32
		host, ours, far := rawPeer(t, func(s *Stream) { handled = append(handled, s.id) })
		go io.Copy(io.Discard, far)
		for _, id := range []uint32{0, 1, 5, 1<<32 - 1, 10, 10, 8} {
			far.Write(rawFrame(id, Data, []byte("stray")))
			synctest.Wait()
		}
		far.Write(slices.Concat(rawFrame(firstStream, 9, nil), rawFrame(firstStream, kindInterrupt, nil), rawFrame(firstStream, kindInterrupt, nil),
			rawFrame(firstStream, kindClose, nil), rawFrame(firstStream, kindClose, nil), rawFrame(firstStream, Data, []byte("late"))))
		synctest.Wait()
		if _, p, err := ours.Recv(); err != ErrReset || closed(host.Done()) || held(host) > 0 || !slices.Equal(handled, []uint32{10}) {
			t.Errorf("got %q and %v; the streams handled are %v", p, err, handled)
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat(rawFrame(2, kindWiden, nil), rawFrame(2, Message, []byte("{}")), rawFrame(2, kindWiden, nil), rawFrame(2, Data, []byte("x"))))
	f.Add(slices.Concat(rawFrame(firstStream, Part, []byte(`{"exit":`)), rawFrame(firstStream, Data, []byte("x")), rawFrame(firstStream, Message, []byte(`{"code":1}}`))))
	f.Add(slices.Concat(rawFrame(2, Message, []byte(`{"op":"proxy"}`)), rawFrame(2, Data, []byte("x")), rawFrame(2, End, nil), rawFrame(2, kindClose, nil)))
	f.Add(slices.Concat(rawFrame(firstStream, kindCredit, []byte{0, 0, 0, 1}), rawFrame(firstStream, kindInterrupt, nil), []byte{0, 0, 0, 3, 18, 0, 1, 0, 1}))
	f.Fuzz(func(t *testing.T, data []byte) {
		synctest.Test(t, func(t *testing.T) {
			host, ours, far := rawPeer(t, echo)
			go io.Copy(io.Discard, far)
			go func() { far.Write(data); far.Close() }()
			var got int
			_, err := ours.RecvReply(func(_ Kind, p []byte) error { got += len(p); return nil })
			if got > len(data) || err == nil && !bytes.Contains(data, []byte{0, 0, 0, firstStream, byte(Message)}) {
				t.Errorf("%d bytes and %v came from nowhere", got, err)
			}
			ours.Close()
			<-host.Done()
			if host.Close(); host.count[Guest] != 0 || host.count[Host] != len(host.streams) {
				t.Errorf("%v streams are counted, and %d are known", host.count, len(host.streams))
			}
		})
	})
}

func steers(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }

// FuzzMessages checks that what decodes can be passed on unchanged, and that no
// error from the guest can steer a terminal.
func FuzzMessages(f *testing.F) {
	f.Add([]byte(`{"error":{"code":"not_exist","message":"\u001b[2J\u009b"},"later":1}`))
	f.Add([]byte(`{"jobs":[{"id":"a","session":"/w==","started":"2026-01-02T03:04:05Z"}],"files":[{"name":"YQ==","mode":420}]}`))
	f.Add([]byte("{\"jobs\":[{\"started\":\"2026-01-02T03:04:\x7fZ\"}]}"))
	f.Add([]byte(`{"op":"run","command":{"script":"bHM=","env":{"A":"/w=="},"terminal":{"cols":80}},"host":"a","port":1}`))
	f.Fuzz(func(t *testing.T, message []byte) {
		for _, v := range [][2]any{{&Reply{}, &Reply{}}, {&Request{}, &Request{}}} {
			err := decode(message, v[0])
			if reply, ok := v[0].(*Reply); ok && err == nil && reply.Error != nil && strings.ContainsFunc(reply.Error.Error(), steers) {
				t.Errorf("the error is %q", reply.Error)
			} else if err != nil {
				if strings.ContainsFunc(err.Error(), steers) {
					t.Errorf("the error is %q", err)
				}
				continue
			}
			first, err := json.Marshal(v[0])
			if err != nil {
				continue // a time that JSON can read and not write
			}
			err = json.Unmarshal(first, v[1])
			if second, _ := json.Marshal(v[1]); err != nil || !bytes.Equal(first, second) {
				t.Errorf("%s became %s, and %v", first, second, err)
			}
		}
	})
}

func FuzzText(f *testing.F) {
	f.Add("a\x00\xff\n\"é")
	f.Fuzz(func(t *testing.T, text string) {
		var got Request
		message, _ := json.Marshal(Request{Path: Text(text)})
		if err := json.Unmarshal(message, &got); err != nil || string(got.Path) != text {
			t.Errorf("got %q and %v", got.Path, err)
		}
	})
}

func TestErrorsKeepTheirCategory(t *testing.T) {
	for _, c := range categories {
		var reply Reply
		message, _ := json.Marshal(Reply{Error: NewError(fmt.Errorf("name: %w", c.err))})
		if err := json.Unmarshal(message, &reply); err != nil || reply.Error.Unwrap() != c.err || reply.Error.Error() != "name: "+c.err.Error() {
			t.Errorf("%s came as %v", c.code, reply.Error)
		}
	}
	if err := (&Error{Code: "from a later version"}).Unwrap(); err != nil {
		t.Errorf("an unknown code is %v", err)
	}
}
