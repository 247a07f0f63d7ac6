//go:build linux

package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// For programs that ignore the proxy variables, each name resolves to a
// loopback address of its own. The guest listens there, and so knows which
// host a client meant whatever it speaks.

const (
	maxNames      = 256
	maxPorts      = 32
	maxDNSQueries = 64
)

type resolver struct {
	mu     sync.Mutex
	names  []*alias // least recently asked for first
	serial int
	taken  []int // ports that a server of the agent's was found to have
}

// An alias is the loopback address that stands for a name.
type alias struct {
	name      string
	addr      netip.Addr
	listeners map[int]io.Closer
}

// ServeDNS answers look-ups until conn is closed.
func (g *Gateway) ServeDNS(conn *net.UDPConn) {
	slots := make(chan struct{}, maxDNSQueries)
	for {
		packet := make([]byte, 512)
		n, client, err := conn.ReadFromUDPAddrPort(packet)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		q, ok := parseQuery(packet[:max(n, 0)])
		if err != nil || !ok {
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			var addr netip.Addr
			if q.wantsIPv4 {
				addr = g.addressOf(q.name)
			}
			conn.WriteToUDPAddrPort(q.answer(addr), client)
		}()
	}
}

// addressOf returns the address for a name, and listens on it.
func (g *Gateway) addressOf(name string) netip.Addr {
	// With no network, the engine leaves the container's own name out of /etc/hosts.
	if own, _ := os.Hostname(); strings.EqualFold(name, own) || strings.HasSuffix("."+name, ".localhost") {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	ports := g.portsFor(name)
	r := &g.names
	r.mu.Lock()
	defer r.mu.Unlock()
	in := r.findLocked(name)
	for _, port := range ports {
		if in.listeners[port] != nil {
			continue
		}
		l, err := g.open(netip.AddrPortFrom(in.addr, uint16(port)), wire.Request{Op: wire.OpDirect, Host: name, Port: port})
		if err == nil {
			in.listeners[port] = l
		} else if errors.Is(err, syscall.EADDRINUSE) && !slices.Contains(r.taken, port) {
			r.taken = append(r.taken, port)
			g.guest.Notify(fmt.Sprintf("a server in the sandbox has port %d on all addresses, so programs that ignore HTTPS_PROXY "+
				"reach it in place of other hosts; bind it to 127.0.0.1", port))
		}
	}
	return in.addr
}

// portsFor asks the host on which ports to accept the clients of a name.
func (g *Gateway) portsFor(name string) []int {
	if s, err := g.guest.OpenStream(wire.Request{Op: wire.OpPorts, Host: name}, nil); err == nil {
		defer s.Close()
		if reply, err := s.RecvReply(nil); err == nil {
			g.lookups.add(name, strings.Join(reply.Notices, " "))
			return reply.Ports[:min(len(reply.Ports), maxPorts)]
		}
	}
	return []int{80, 443}
}

func (r *resolver) findLocked(name string) *alias {
	var in *alias
	if i := slices.IndexFunc(r.names, func(s *alias) bool { return s.name == name }); i >= 0 {
		in = r.names[i]
		r.names = slices.Delete(r.names, i, i+1)
	} else {
		in = &alias{name, r.freeAddrLocked(), map[int]io.Closer{}}
	}
	if r.names = append(r.names, in); len(r.names) > maxNames {
		for _, l := range r.names[0].listeners {
			l.Close()
		}
		r.names = slices.Delete(r.names, 0, 1)
	}
	return in
}

// freeAddrLocked goes round 127.77.0.0/16, so that a client that remembers a
// forgotten name's address does not soon find another name there.
func (r *resolver) freeAddrLocked() netip.Addr {
	for {
		addr := netip.AddrFrom4([4]byte{127, 77, byte(r.serial / 250), byte(r.serial%250 + 1)})
		r.serial = (r.serial + 1) % (250 * 256)
		if !slices.ContainsFunc(r.names, func(s *alias) bool { return s.addr == addr }) {
			return addr
		}
	}
}

// query is a DNS message with one question (RFC 1035, section 4.1).
type query struct {
	packet    []byte // up to the end of the question
	name      string
	wantsIPv4 bool
}

func parseQuery(packet []byte) (query, bool) {
	const header = 12
	if len(packet) < header || packet[2]&0xf8 != 0 || binary.BigEndian.Uint16(packet[4:]) != 1 {
		return query{}, false
	}
	var labels []string
	at := header
	for ; at < len(packet) && packet[at] != 0; at += 1 + int(packet[at]) {
		end := at + 1 + int(packet[at])
		if packet[at] > 63 || end > len(packet) {
			return query{}, false
		}
		labels = append(labels, string(packet[at+1:end]))
	}
	if at+5 > len(packet) || at >= header+255 {
		return query{}, false
	}
	const typeAClassIN = 1<<16 | 1
	wantsIPv4 := len(labels) > 0 && binary.BigEndian.Uint32(packet[at+1:]) == typeAClassIN
	return query{packet[:at+5], strings.ToLower(strings.Join(labels, ".")), wantsIPv4}, true
}

// answer is the response, which has no records if addr is not valid.
func (q query) answer(addr netip.Addr) []byte {
	out := slices.Clone(q.packet)
	out[2], out[3] = 0x84|out[2]&1, 0x80 // an authoritative response, without error
	clear(out[6:12])
	if addr.IsValid() {
		out[7] = 1
		// The question's name, type A, class IN, five seconds, four bytes.
		out = append(append(out, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4), addr.AsSlice()...)
	}
	return out
}
