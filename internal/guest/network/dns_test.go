//go:build linux

package network

import (
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func question(t testing.TB, name string, kind dnsmessage.Type) []byte {
	t.Helper()
	var edns dnsmessage.ResourceHeader
	edns.SetEDNS0(1232, dnsmessage.RCodeSuccess, false)
	packet, err := (&dnsmessage.Message{
		Header:      dnsmessage.Header{ID: 0xbeef, RecursionDesired: true},
		Questions:   []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}},
		Additionals: []dnsmessage.Resource{{Header: edns, Body: &dnsmessage.OPTResource{}}},
	}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func TestDNSAnswers(t *testing.T) {
	addr := netip.MustParseAddr("127.77.0.9")
	longest := strings.Repeat(strings.Repeat("a", 63)+".", 3) + strings.Repeat("b", 61)
	for _, c := range []struct {
		asked, name string
		kind        dnsmessage.Type
		records     int
	}{
		{"api.test.", "api.test", dnsmessage.TypeA, 1},
		{"aPI.Test.", "api.test", dnsmessage.TypeA, 1},
		{longest + ".", longest, dnsmessage.TypeA, 1},
		{".", "", dnsmessage.TypeA, 0},
		{"api.test.", "api.test", dnsmessage.TypeAAAA, 0},
		{"api.test.", "api.test", dnsmessage.TypeTXT, 0},
	} {
		q, ok := parseQuery(question(t, c.asked, c.kind))
		if !ok || q.name != c.name || q.wantsIPv4 != (c.records == 1) {
			t.Fatalf("%s %v: parsed as %+v, %t", c.asked, c.kind, q, ok)
		}
		packet := q.answer(netip.Addr{})
		if q.wantsIPv4 {
			packet = q.answer(addr)
		}
		var m dnsmessage.Message
		if err := m.Unpack(packet); err != nil {
			t.Fatalf("%s %v: %v", c.asked, c.kind, err)
		}
		header := dnsmessage.Header{ID: 0xbeef, Response: true, Authoritative: true, RecursionDesired: true, RecursionAvailable: true}
		if m.Header != header || m.Questions[0].Name.String() != c.asked || len(m.Answers) != c.records || len(m.Additionals) > 0 {
			t.Fatalf("%s %v: got %s", c.asked, c.kind, m.GoString())
		}
		for _, record := range m.Answers {
			if record.Header.Name.String() != c.asked || record.Body.(*dnsmessage.AResource).A != addr.As4() {
				t.Errorf("%s: got %s", c.asked, record.GoString())
			}
		}
	}
}

func TestDNSIgnoresWhatIsNotOneQuestion(t *testing.T) {
	good := question(t, "api.test.", dnsmessage.TypeA)[:26]
	with := func(at int, b byte) []byte { return slices.Concat(good[:at], []byte{b}, good[at+1:]) }
	bad := map[string][]byte{
		"a response":    with(2, 0x80),
		"an update":     with(2, 5<<3),
		"no question":   with(5, 0),
		"two questions": with(5, 2),
		"a pointer":     with(12, 0xc0),
		"a long name":   slices.Concat(good[:12], bytes.Repeat([]byte("\x02ab"), 85), good[21:]),
	}
	for n := range good {
		bad[fmt.Sprint("cut at ", n)] = good[:n]
	}
	for what, packet := range bad {
		if q, ok := parseQuery(packet); ok {
			t.Errorf("%s was parsed as %+v", what, q)
		}
	}
	if _, ok := parseQuery(good); !ok {
		t.Error("the packet that these were made from was not parsed")
	}
}

func FuzzParseQuery(f *testing.F) {
	f.Add(question(f, "api.test.", dnsmessage.TypeA))
	f.Add(question(f, ".", dnsmessage.TypeAAAA))
	f.Fuzz(func(t *testing.T, packet []byte) {
		q, ok := parseQuery(packet)
		if !ok {
			return
		}
		answer := q.answer(netip.MustParseAddr("127.77.0.1"))
		if _, again := parseQuery(answer); again || len(answer) > 512 {
			t.Fatalf("the answer %x is too long, or would be answered in turn", answer)
		}
		// The reference refuses a dot inside a label.
		var asked dnsmessage.Parser
		asked.Start(packet)
		want, err := asked.Question()
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if err := m.Unpack(answer); err != nil || m.Questions[0] != want || q.name+"." != strings.ToLower(want.Name.String()) {
			t.Fatalf("%v was parsed as %q and answered with %x (%v)", want, q.name, answer, err)
		}
	})
}

type closeFlag struct{ closed bool }

func (c *closeFlag) Close() error { c.closed = true; return nil }

func TestANameInUseKeepsItsAddressToItself(t *testing.T) {
	var r resolver
	kept, listener := r.findLocked("kept.test"), &closeFlag{}
	r.findLocked("dropped.test").listeners = map[int]io.Closer{80: listener}
	r.serial = 250*256 - maxNames // about to come round
	for i := range 2 * maxNames {
		if r.findLocked(fmt.Sprint(i)).addr == kept.addr || r.findLocked("kept.test") != kept {
			t.Fatalf("name %d took the address of one in use", i)
		}
	}
	if len(r.names) != maxNames || !listener.closed {
		t.Errorf("%d names are kept, and the oldest was closed: %t", len(r.names), listener.closed)
	}
}
