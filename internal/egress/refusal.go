package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress/audit"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// RefusalHeader carries the text of every response that is hutch's own.
const RefusalHeader = "X-Hutch-Egress"

// A refusal is the proxy's own answer in place of a server's.
type refusal struct {
	status   int
	decision string
	reason   string // for the log
	text     string // for the agent: one line of ASCII, with the next step

	question *Question // not nil if a person may be asked to overrule it
}

func (r *refusal) Error() string { return r.text }

func newRefusal(status int, decision, lead, reason, remedy string) *refusal {
	text := "hutch " + lead + ": " + reason + "."
	if remedy != "" {
		text += " " + remedy
	}
	return &refusal{status: status, decision: decision, reason: reason, text: strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)}
}

func deny(t policy.Target, reason, remedy string) *refusal {
	return newRefusal(http.StatusForbidden, audit.Deny, "refused "+t.Entry(), reason, remedy)
}

func failure(t policy.Target, reason, remedy string) *refusal {
	return newRefusal(http.StatusBadGateway, audit.Error, "could not reach "+t.Entry(), reason, remedy)
}

func notPublic(t policy.Target, addr netip.Addr, kind string) *refusal {
	addr = addr.WithZone("")
	return deny(t, fmt.Sprintf("its address %s is not public (%s)", addr, kind),
		fmt.Sprintf("To allow it, the user can add %s to egress.allow_private in hutch's configuration.", addr))
}

// notWeb refuses a protocol other than HTTP and TLS, on a connection that d allows.
func (v *view) notWeb(t policy.Target, d policy.Decision) *refusal {
	if d.Verdict == policy.Inspect {
		return deny(t, d.Reason()+", so only HTTP and HTTPS may go there", "")
	} else if v.intercepts(t) {
		return deny(t, "only HTTP and HTTPS may go to a secret's host", "")
	}
	return deny(t, "a protocol other than HTTP and TLS needs its port on the allowlist", v.allowAdvice(t.String()))
}

// mismatch quotes the other name only if it is a host's.
func mismatch(t policy.Target, field, name string) *refusal {
	if _, err := policy.ParseTarget(name, t.Port); err != nil {
		name = "invalid"
	}
	return deny(t, fmt.Sprintf("the %s (%s) does not agree with it", field, name), "Connect to the host that the request is for.")
}

func untrusted(t policy.Target) *refusal {
	return newRefusal(http.StatusBadGateway, audit.Error, "could not serve "+t.Entry(), "the program broke off the TLS handshake",
		"If it does not trust hutch's CA, point it at the file in $SSL_CERT_FILE.")
}

func unreadable(t policy.Target) *refusal {
	return newRefusal(http.StatusBadGateway, audit.Deny, "withheld the response of "+t.Entry(),
		"it is cut short or in an encoding that cannot be checked for keys", "Try again with Accept-Encoding: identity.")
}

func badHost(err error) *refusal {
	return newRefusal(http.StatusBadRequest, audit.Deny, "refused a request with a bad host", err.Error(), "")
}

func notProxyRequest() *refusal {
	return newRefusal(http.StatusBadRequest, audit.Deny, "refused a request to the egress proxy itself",
		"it is neither a CONNECT nor for an http or https URL", "")
}

func tooMany(what string, limit int) *refusal {
	return newRefusal(http.StatusServiceUnavailable, audit.Deny, "refused a request",
		fmt.Sprintf("the sandbox already has %d %s open", limit, what), "Try again when some have ended.")
}

// explain turns an error from upstream into a refusal. It repeats only errors
// of kinds that cannot quote a response, which might hold a key.
func explain(t policy.Target, err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	} else if e, ok := errors.AsType[upstreamError](err); ok {
		return failure(t, e.Error(), "")
	} else if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failure(t, fmt.Sprintf("its certificate was not accepted (%.200s)", e.Err),
			"If a private CA signed it, the user can name that CA's file in egress.upstream_ca.")
	} else if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "proxyconnect" {
		return failure(t, "the host's own proxy does not answer", "The user should check HTTPS_PROXY and HTTP_PROXY on the host.")
	} else if e, ok := errors.AsType[*net.DNSError](err); ok {
		return failure(t, "its name does not resolve ("+e.Err+")", "")
	} else if e, ok := errors.AsType[*net.OpError](err); ok {
		return failure(t, fmt.Sprintf("%.200s", e.Err), "")
	} else if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return failure(t, "it does not speak TLS on that port", "")
	} else if errors.Is(err, context.DeadlineExceeded) {
		return failure(t, "connecting took too long", "")
	}
	return failure(t, "it closed the connection or sent no valid response", "")
}

// respond answers a request with the refusal. Over HTTP/1 it ends the
// connection, which it has to take over to write a reason of its own.
func (r *refusal) respond(w http.ResponseWriter, req *http.Request) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		r.writeTo(conn, req.Method)
		conn.Close()
		return
	}
	clear(w.Header())
	w.Header().Set(RefusalHeader, r.text)
	http.Error(w, r.text, r.status)
}

func (r *refusal) writeTo(w io.Writer, method string) {
	body := r.text + "\n"
	head := fmt.Sprintf("HTTP/1.1 %d %s\r\n%s: %[2]s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %[4]d\r\nConnection: close\r\n\r\n",
		r.status, r.text, RefusalHeader, len(body))
	if method == http.MethodHead {
		body = ""
	}
	io.WriteString(w, head+body)
}
