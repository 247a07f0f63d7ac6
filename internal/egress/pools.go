package egress

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// pools keep upstream HTTP connections alive.
type pools struct {
	origin *http.Transport
	relay  *http.Transport // plain HTTP by way of a company's proxy
}

func (r *route) newPools() *pools {
	defer r.hasPools.Store(true)
	transport := func() *http.Transport {
		return &http.Transport{
			DisableCompression:     true,
			MaxIdleConns:           64,
			MaxIdleConnsPerHost:    32,
			IdleConnTimeout:        time.Minute,
			ExpectContinueTimeout:  time.Second,
			MaxResponseHeaderBytes: maxResponseHeader,
		}
	}
	origin, relay := transport(), transport()
	origin.ForceAttemptHTTP2 = true
	origin.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow, MaxReadFrameSize: copyBuffer}
	r.setDialer(origin, func(ctx context.Context, addr string) (net.Conn, error) {
		t, err := policy.ParseTarget(addr, 0)
		if err != nil {
			return nil, badHost(err)
		}
		return r.dial(ctx, dialOptionsOf(ctx).scheme, t)
	})
	relay.Proxy = func(req *http.Request) (*url.URL, error) { return r.via(req.URL) }
	r.setDialer(relay, func(ctx context.Context, addr string) (net.Conn, error) {
		return r.open(ctx, func(ctx context.Context) (net.Conn, error) { return r.proxy.network.dial(ctx, "tcp", addr) })
	})
	return &pools{origin, relay}
}

// setDialer gives a transport its connections. TLS is done here, so that those
// that speak HTTP/1 can be wrapped in a [responseOnlyConn].
func (r *route) setDialer(t *http.Transport, dial func(ctx context.Context, addr string) (net.Conn, error)) {
	t.DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) {
		conn, err := dial(ctx, addr)
		if err != nil {
			return nil, err
		}
		return &responseOnlyConn{Conn: conn}, nil
	}
	t.DialTLSContext = func(ctx context.Context, _, addr string) (net.Conn, error) {
		raw, err := dial(ctx, addr)
		if err != nil {
			return nil, err
		}
		config := r.roots().Clone()
		config.ServerName, _, _ = net.SplitHostPort(addr)
		if t.ForceAttemptHTTP2 && !dialOptionsOf(ctx).webSocket {
			config.NextProtos = []string{"h2", "http/1.1"}
		}
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		conn := tls.Client(raw, config)
		if err := conn.HandshakeContext(ctx); err != nil {
			raw.Close()
			return nil, err
		} else if conn.ConnectionState().NegotiatedProtocol == "h2" {
			return conn, nil
		}
		return &responseOnlyConn{Conn: conn}, nil
	}
}

// dialOptions tell a transport's dialer about the request that it dials for.
type dialOptions struct {
	scheme    string
	webSocket bool
}

type dialOptionsKey struct{}

func dialOptionsOf(ctx context.Context) dialOptions {
	p, _ := ctx.Value(dialOptionsKey{}).(dialOptions)
	return p
}

func (r *route) closeIdle() {
	if r.hasPools.Load() {
		r.pools().origin.CloseIdleConnections()
		r.pools().relay.CloseIdleConnections()
	}
}
