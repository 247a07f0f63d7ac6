package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

const (
	dialTimeout = 30 * time.Second
	// dialStagger is how long one address has before the next is tried too.
	dialStagger  = 250 * time.Millisecond
	maxAddresses = 8
	// proxiedLookup bounds a look-up that only a company's proxy may be able to do.
	proxiedLookup = 3 * time.Second
)

// A network is how the host reaches the world.
type network struct {
	lookUp func(ctx context.Context, host string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, addr string) (net.Conn, error)
}

func hostNetwork() network {
	return network{
		lookUp: func(ctx context.Context, host string) ([]netip.Addr, error) {
			addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
			for i, addr := range addrs {
				addrs[i] = addr.Unmap() // the resolver reports plain IPv4 answers as mapped
			}
			return addrs, err
		},
		dial: new(net.Dialer).DialContext,
	}
}

// A route makes the connections to allowed hosts. It resolves a name once,
// checks the addresses and dials those, so a second answer cannot differ.
type route struct {
	proxy    *Proxy
	exempt   policy.Exempt
	hosts    map[string]netip.Addr
	via      func(*url.URL) (*url.URL, error)
	roots    func() *tls.Config
	pools    func() *pools
	hasPools atomic.Bool
}

func newRoute(p *Proxy, d *grantData) (r *route, err error) {
	r = &route{proxy: p, via: d.Upstream.config().ProxyFunc()}
	if r.exempt, err = policy.ParseExempt(d.AllowPrivate); err != nil {
		return nil, err
	}
	if r.hosts, err = parseHosts(d.Hosts); err != nil {
		return nil, err
	}
	extra := d.UpstreamCA
	r.roots = sync.OnceValue(func() *tls.Config {
		return &tls.Config{RootCAs: rootPool(extra), ClientSessionCache: tls.NewLRUClientSessionCache(16)}
	})
	r.pools = sync.OnceValue(r.newPools)
	return r, nil
}

// upstreamFor returns the company's proxy for a target, or nil.
func (r *route) upstreamFor(scheme string, t policy.Target) *url.URL {
	via, _ := r.via(&url.URL{Scheme: scheme, Host: t.String()})
	return via
}

// dial connects to a target that the allowlist has passed. The scheme selects
// the company's proxy, if there is one.
func (r *route) dial(ctx context.Context, scheme string, t policy.Target) (net.Conn, error) {
	return r.open(ctx, func(ctx context.Context) (net.Conn, error) {
		via := r.upstreamFor(scheme, t)
		if via == nil {
			addrs, err := r.resolve(ctx, t, false)
			if err != nil {
				return nil, err
			}
			return r.race(ctx, addrs, t.Port)
		}
		if err := r.checkAddresses(ctx, t); err != nil {
			return nil, err
		}
		// Companies filter by name, so the proxy is given the name, unless the user has
		// said where it leads.
		if addr, ok := r.hosts[t.Host]; ok {
			t.Host = addr.String()
		}
		return r.through(ctx, via, t)
	})
}

// resolve returns the target's addresses that may be dialled. If all is set, one
// forbidden address refuses the target.
func (r *route) resolve(ctx context.Context, t policy.Target, all bool) ([]netip.Addr, error) {
	var addrs []netip.Addr
	if addr, err := netip.ParseAddr(t.Host); err == nil {
		addrs = append(addrs, addr)
	} else if addr, ok := r.hosts[t.Host]; ok {
		addrs = append(addrs, addr)
	} else if addrs, err = r.proxy.network.lookUp(ctx, t.Host); err != nil {
		return nil, err
	}
	var usable []netip.Addr
	var refusal error
	for _, addr := range addrs {
		if kind := r.exempt.Forbids(addr); kind == "" {
			usable = append(usable, addr)
		} else if refusal == nil {
			refusal = notPublic(t, addr, kind)
		}
	}
	if refusal != nil && (all || usable == nil) {
		return nil, refusal
	} else if usable == nil {
		return nil, &net.DNSError{Err: "no address", Name: t.Host, IsNotFound: true}
	}
	return usable, nil
}

// checkAddresses applies the address rule to a target that a company's proxy will resolve
// again. A name that the host cannot resolve is left to that proxy.
func (r *route) checkAddresses(ctx context.Context, t policy.Target) error {
	ctx, cancel := context.WithTimeout(ctx, proxiedLookup)
	defer cancel()
	_, err := r.resolve(ctx, t, true)
	if refusal, ok := errors.AsType[*refusal](err); ok {
		return refusal
	}
	return nil
}

// race returns the first connection made to any of the addresses.
func (r *route) race(ctx context.Context, addrs []netip.Addr, port int) (winner net.Conn, err error) {
	// The other family goes second, in case the first is broken.
	if i := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Is4() != addrs[0].Is4() }); i > 1 {
		addrs[1], addrs[i] = addrs[i], addrs[1]
	}
	addrs = addrs[:min(len(addrs), maxAddresses)]
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn net.Conn
		err  error
	}
	results := make(chan result)
	for pending := 0; pending > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			addr := netip.AddrPortFrom(addrs[0], uint16(port)).String()
			go func() {
				conn, err := r.proxy.network.dial(ctx, "tcp", addr)
				results <- result{conn, err}
			}()
			addrs, pending, next = addrs[1:], pending+1, time.After(dialStagger)
		}
		select {
		case <-next:
		case res := <-results:
			pending--
			switch {
			case res.err == nil && winner == nil:
				winner, err, addrs = res.conn, nil, nil
				cancel()
			case res.err == nil:
				res.conn.Close()
			case winner == nil && err == nil:
				err = res.err
			}
		}
	}
	return winner, err
}

// open makes a connection that counts against the limit and ends, at the
// latest, with the proxy.
func (r *route) open(ctx context.Context, dial func(context.Context) (net.Conn, error)) (net.Conn, error) {
	p := r.proxy
	if !p.work.join() {
		return nil, net.ErrClosed
	}
	defer p.work.leave()
	if !p.conns.take() {
		return nil, tooMany("connections", maxUpstreams)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	conn, err := dial(ctx)
	if err != nil {
		p.conns.release()
		return nil, err
	}
	stop := context.AfterFunc(p.ctx, func() { conn.Close() })
	closed := make(chan struct{})
	return &countedConn{conn, sync.OnceFunc(func() { stop(); p.conns.release(); close(closed) }), closed}, nil
}
