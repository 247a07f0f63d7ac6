//go:build linux

package daemon

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/guest/network"
	"github.com/hutch-sandbox/hutch/internal/guest/proc"
	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func (d *daemon) dial(s *wire.Stream, req *wire.Request) (*wire.Reply, error) {
	return nil, network.Dial(s, req.Port)
}

// serveEgress starts the proxy port and DNS.
func (d *daemon) serveEgress() error {
	gateway := network.NewGateway(&router{daemon: d})
	d.gateway = gateway
	if _, err := gateway.ListenProxy(netip.MustParseAddrPort(wire.ProxyAddr)); err != nil {
		return err
	}
	dns, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 53})
	if err != nil {
		d.notify("programs that ignore HTTPS_PROXY cannot look up names here: %v", err)
	} else {
		go gateway.ServeDNS(dns)
	}
	d.stores.Trust(d.settings.Trust)
	return network.WriteTrust(d.settings.Trust, nil)
}

// A router is the daemon as a [network.Guest]. It chooses the host for a connection.
//
// Several hosts may offer a way out. A connection ends with the host that
// carries it, and gets that host's keys. So a command's connections go to the
// host that started it, and only the rest to the newest.
type router struct {
	*daemon
	searching sync.Mutex
}

func (r *router) Notify(text string) { r.notify("%s", text) }

func (r *router) NotifyRunning(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for e := range r.running {
		e.notices = addNotice(e.notices, text)
	}
}

func (r *router) OpenStream(req wire.Request, client *net.TCPConn) (*wire.Stream, error) {
	older := r.processes.hosts()
	r.mu.Lock()
	offers := slices.Clone(r.egress)
	for e := range r.running {
		older[e.process.Mark] = e.host
	}
	r.mu.Unlock()
	// With one host, which is usual, there is nothing to search for.
	maps.DeleteFunc(older, func(_ proc.Mark, host *wire.Conn) bool {
		return !slices.Contains(offers[:max(len(offers)-1, 0)], host)
	})
	if len(older) > 0 && client != nil {
		if host := r.hostOf(client, older); host != nil {
			offers = append(offers, host)
		}
	}
	for _, host := range slices.Backward(offers) {
		if s, err := host.Open(req); err == nil {
			return s, nil
		}
	}
	return nil, wire.ErrLost
}

// hostOf finds which of the marked commands has the other end of client.
func (r *router) hostOf(client *net.TCPConn, hosts map[proc.Mark]*wire.Conn) (host *wire.Conn) {
	// One search at a time, since each takes a thread.
	r.searching.Lock()
	defer r.searching.Unlock()
	socket := network.PeerSocket(client)
	for _, p := range r.parent.Scan() {
		if hosts[p.Mark] == nil || host != nil {
			continue
		}
		proc.As(proc.User{UID: p.UID, GID: p.GID}, func() error {
			dir := fmt.Sprintf("/proc/%d/fd/", p.PID)
			fds, err := os.ReadDir(dir)
			if slices.ContainsFunc(fds, func(fd os.DirEntry) bool {
				target, err := os.Readlink(dir + fd.Name())
				return err == nil && target == socket
			}) {
				host = hosts[p.Mark]
			}
			return err
		})
	}
	return host
}
