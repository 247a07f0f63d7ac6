package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"syscall"
)

const trafficHeader = "E2b-Traffic-Access-Token"

// servePort passes a request, or a WebSocket, to a server in the sandbox.
func (s *Server) servePort(w *response, r *http.Request, to address) {
	w.route = "port"
	if to.port == 0 {
		refuse(w, http.StatusBadRequest, "E2b-Sandbox-Port is not a port; give a number from 1 to 65535")
		return
	}
	info, err := s.fleet.Peek(r.Context(), to.id)
	if err != nil {
		failInside(w, err)
		return
	}
	w.sandbox = to.id
	if info.Private && !sameSecret(r.Header.Get(trafficHeader), s.token(forPorts, to.id)) {
		refuse(w, http.StatusForbidden, "the sandbox's ports are not public; send its trafficAccessToken in "+trafficHeader)
		return
	}
	box, err := s.use(r.Context(), to.id)
	if err != nil {
		failInside(w, err)
		return
	}
	http.NewResponseController(w).EnableFullDuplex()
	if r.ContentLength < 0 {
		w.body.allowPauses()
	}
	// In full duplex, net/http would keep a connection whose body has timed out, and
	// take the rest of that body for the next request.
	closeIfUnfinished := func(header http.Header) {
		if r.ProtoMajor == 1 && w.body.unfinished() {
			header.Set("Connection", "close")
		}
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "sandbox", p.In.URL.RawQuery
			p.SetXForwarded()
			// The sandbox is to learn none of the server's secrets, and its own
			// server may have uses for the same headers.
			p.Out.Header.Del(trafficHeader)
			for name, values := range p.Out.Header {
				for _, secret := range []string{s.opts.Key, "Bearer " + s.opts.Key, s.token(forEnvd, to.id)} {
					if len(values[0]) == len(secret) && sameSecret(values[0], secret) {
						p.Out.Header.Del(name)
					}
				}
			}
		},
		// A connection is only a stream to the guest, so none is worth keeping.
		Transport: &http.Transport{
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return box.Box.Dial(ctx, to.port) },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		ModifyResponse: func(resp *http.Response) error {
			if resp.StatusCode != http.StatusSwitchingProtocols {
				closeIfUnfinished(resp.Header)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			closeIfUnfinished(w.Header())
			message := fmt.Sprintf("port %d of the sandbox gave no HTTP answer", to.port)
			if errors.Is(err, syscall.ECONNREFUSED) {
				message = fmt.Sprintf("the sandbox is running, but nothing listens on its port %d", to.port)
			}
			refuse(w, http.StatusBadGateway, message)
		},
	}
	proxy.ServeHTTP(w, r)
}
