package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The tests run in synctest bubbles, which can tell that a call is waiting for
// good, and fail if a goroutine outlives its connection.

func pair(t *testing.T, guest func(*Stream)) (host *Conn) {
	near, far := net.Pipe()
	host, other := NewConn(near, Host, func(*Stream) {}), NewConn(far, Guest, guest)
	t.Cleanup(func() { host.Close(); other.Close() })
	return host
}

// open returns both ends of a stream whose request has been read.
func open(t *testing.T) (ours, theirs *Stream) {
	accepted, over := make(chan *Stream), make(chan struct{})
	host := pair(t, func(s *Stream) {
		s.RecvMessage(&Request{}, MaxMessage, nil)
		accepted <- s
		<-over
	})
	t.Cleanup(func() { close(over) })
	return mustOpen(t, host, Request{}), <-accepted
}

func mustOpen(t *testing.T, c *Conn, req Request) *Stream {
	s, err := c.Open(req)
	if err != nil {
		t.Error(err)
	}
	return s
}

func echo(s *Stream) {
	if s.RecvMessage(&Request{}, MaxMessage, nil) == nil {
		if _, err := s.Pipe().WriteTo(s.Pipe()); err == nil {
			s.Pipe().CloseWrite()
		}
	}
}

func closed(c <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// checkEchoes sends random bytes in random pieces, on many streams at once.
func checkEchoes(t *testing.T, c *Conn) {
	var all sync.WaitGroup
	for seed := range uint64(12) {
		all.Go(func() {
			r := rand.New(rand.NewPCG(seed, 0))
			sent := make([]byte, r.IntN(2*hostWindow))
			rand.NewChaCha8([32]byte{byte(seed)}).Read(sent)
			pipe := mustOpen(t, c, Request{}).Pipe()
			defer pipe.Close()
			all.Go(func() {
				for rest := sent; len(rest) > 0; {
					n, err := pipe.Write(rest[:min(len(rest), r.IntN(1<<r.IntN(19)))])
					if rest = rest[n:]; err != nil {
						return
					}
				}
				pipe.CloseWrite()
			})
			if got, err := io.ReadAll(pipe); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("seed %d: %d bytes of %d came back, and %v", seed, len(got), len(sent), err)
			}
		})
	}
	all.Wait()
}

func TestStreamsKeepApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { checkEchoes(t, pair(t, echo)) })
}

func TestRelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { checkEchoes(t, pair(t, pair(t, echo).Relay)) })
	synctest.Test(t, func(t *testing.T) {
		inner := pair(t, func(s *Stream) {
			select {
			case <-s.Interrupted():
				s.SendMessage(Reply{Offset: 7})
			case <-s.Gone():
			}
		})
		outer := pair(t, inner.Relay)
		first, second := mustOpen(t, outer, Request{}), mustOpen(t, outer, Request{})
		first.Interrupt()
		if reply, err := first.RecvReply(nil); err != nil || reply.Offset != 7 {
			t.Errorf("after an interrupt: %v, %v", reply, err)
		}
		inner.HangUp()
		if _, err := second.RecvReply(nil); !errors.Is(err, ErrLost) {
			t.Errorf("after the far connection ended: %v", err)
		}
	})
}

// download opens a guest's stream, to which the host writes without end. It reads that much,
// and returns how far the host has then got ahead.
func download(t *testing.T, guest *Conn, sent *atomic.Int64, size int64) (_ *Stream, ahead int64) {
	sent.Store(0)
	s := mustOpen(t, guest, Request{})
	if _, err := io.CopyN(io.Discard, s.Pipe(), size); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return s, sent.Load() - size
}

func hostThatSends(t *testing.T, pipe io.ReadWriteCloser) (sent *atomic.Int64) {
	sent = new(atomic.Int64)
	host := NewConn(pipe, Host, func(s *Stream) {
		for s.Send(Data, make([]byte, MaxFrame)) == nil {
			sent.Add(MaxFrame)
		}
	})
	t.Cleanup(func() { host.Close() })
	return sent
}

func TestAGuestWidensAFewLongDownloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		sent, guest := hostThatSends(t, near), NewConn(far, Guest, nil)
		defer guest.Close()
		check := func(what string, size, window int64) *Stream {
			s, ahead := download(t, guest, sent, size)
			if ahead > window || ahead < window/2 {
				t.Fatalf("%s: the host is %d bytes ahead, in a window of %d", what, ahead, window)
			}
			return s
		}
		check("a short one", hostWindow/2, guestWindow)
		var last *Stream
		for range maxWidened {
			last = check("a long one", 2*hostWindow, hostWindow)
		}
		check("one too many", 2*hostWindow, guestWindow)
		last.Close()
		check("once one has ended", 2*hostWindow, hostWindow)
	})
}

func TestADownloadGoesOnFromAHostThatCannotWiden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		filtered, w := io.Pipe()
		go func() {
			defer w.Close()
			for r := (frameReader{pipe: near, buf: make([]byte, 16<<10)}); ; {
				if id, f, err := r.next(); err != nil {
					return
				} else if f.kind != kindWiden {
					w.Write(rawFrame(id, f.kind, f.payload))
				}
			}
		}()
		guest := NewConn(far, Guest, nil)
		defer guest.Close()
		sent := hostThatSends(t, struct {
			io.Reader
			io.WriteCloser
		}{filtered, near})
		if _, ahead := download(t, guest, sent, 8*hostWindow); ahead > guestWindow {
			t.Errorf("the host is %d bytes ahead", ahead)
		}
	})
}

func TestWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := open(t)
		var sent atomic.Int64
		go func() {
			for ours.Send(Data, make([]byte, 1000)) == nil {
				sent.Add(1000 + frameCost)
			}
		}()
		if synctest.Wait(); sent.Load() > hostWindow || sent.Load() < hostWindow-2000 {
			t.Fatalf("%d went into a window of %d", sent.Load(), hostWindow)
		}

		// A full window holds back neither an interrupt nor the other direction.
		ours.Interrupt()
		theirs.SendMessage(Reply{})
		if _, err := ours.RecvReply(nil); err != nil || !closed(theirs.Interrupted()) {
			t.Errorf("the reply gave %v, or the interrupt did not come", err)
		}

		io.CopyN(io.Discard, theirs.Pipe(), hostWindow/2)
		if synctest.Wait(); sent.Load() < hostWindow*5/4 || sent.Load() > hostWindow*7/4 {
			t.Errorf("%d were sent after half a window was read", sent.Load())
		}
	})
}

func TestEndings(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*Stream)
		want error
	}{
		"end":     {func(s *Stream) { s.Pipe().CloseWrite() }, nil},
		"failure": {func(s *Stream) { s.Fail(os.ErrPermission) }, os.ErrPermission},
		"close":   {func(s *Stream) { s.Close(); s.Close() }, ErrReset},
		"loss":    {func(s *Stream) { synctest.Wait(); s.Conn().HangUp() }, ErrLost},
	} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := open(t)
			theirs.Send(Data, []byte("so "))
			theirs.Send(Kind(200), []byte("from a later version"))
			theirs.Send(Data, []byte("far"))
			c.end(theirs)
			synctest.Wait()
			if got, err := io.ReadAll(ours.Pipe()); string(got) != "so far" || !errors.Is(err, c.want) {
				t.Errorf("%s: got %q and %v", name, got, err)
			}
		})
	}
}

func TestWaitersAreWoken(t *testing.T) {
	for want, wake := range map[error]func(ours, theirs *Stream){
		net.ErrClosed:          func(ours, _ *Stream) { ours.Close() },
		ErrReset:               func(_, theirs *Stream) { theirs.Close() },
		ErrLost:                func(_, theirs *Stream) { theirs.Conn().HangUp() },
		os.ErrDeadlineExceeded: func(ours, _ *Stream) { ours.Pipe().SetDeadline(time.Now().Add(time.Hour)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := open(t)
			errs := make(chan error)
			go func() { _, err := ours.Pipe().Write(make([]byte, 2*hostWindow)); errs <- err }()
			go func() { _, _, err := ours.Recv(); errs <- err }()
			synctest.Wait()
			wake(ours, theirs)
			if a, b := <-errs, <-errs; !errors.Is(a, want) || !errors.Is(b, want) {
				t.Errorf("got %v and %v, want %v", a, b, want)
			}
			if gone := closed(ours.Gone()); gone != (want != os.ErrDeadlineExceeded) {
				t.Errorf("after %v, Gone is %v", want, gone)
			}
		})
	}
}

func TestOpenWaitsForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := pair(t, func(s *Stream) { <-s.Gone() })
		var last *Stream
		for range maxHostStreams {
			last = mustOpen(t, host, Request{})
		}
		opened := make(chan struct{})
		go func() { mustOpen(t, host, Request{}); close(opened) }()
		if closed(opened) {
			t.Fatal("one stream too many was opened")
		}
		if last.Close(); !closed(opened) || closed(host.Done()) {
			t.Error("closing a stream did not make room")
		}
	})
}

func TestMessageLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := pair(t, func(s *Stream) {
			var req Request
			if err := s.RecvMessage(&req, MaxMessage, nil); err == nil {
				s.SendMessage(Reply{Notices: []string{req.Job}})
			}
		})
		for _, size := range []int{MaxFrame - 18, MaxFrame - 17, MaxFrame - 16, 2*MaxFrame - 18, MaxReply - 100, MaxReply} {
			reply, err := mustOpen(t, host, Request{Job: strings.Repeat("x", size)}).RecvReply(nil)
			if size == MaxReply && (err == nil || !strings.Contains(err.Error(), "over the limit")) || size < MaxReply && (err != nil || len(reply.Notices[0]) != size) {
				t.Errorf("%d bytes: %v", size, err)
			}
		}
		if _, err := host.Open(Request{Path: Text(make([]byte, MaxMessage*3/4))}); err == nil || closed(host.Done()) {
			t.Errorf("a request over the limit gave %v, or ended the connection", err)
		}
	})
}
