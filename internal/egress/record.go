package egress

import (
	"net/http"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress/audit"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// maxField bounds each text in the log that the sandbox has a say in.
const maxField = 300

func entryFor(t policy.Target, protocol string) audit.Entry {
	return audit.Entry{Host: t.Host, Port: t.Port, Protocol: protocol}
}

func requestEntry(t policy.Target, scheme string, r *http.Request) audit.Entry {
	e := entryFor(t, scheme)
	e.Method, e.Path = r.Method, r.URL.Path
	return e
}

// report logs a refusal and tells the session's owner of it.
func (s *session) report(e audit.Entry, r *refusal) *refusal {
	e.Decision, e.Reason = r.decision, r.reason
	s.view().record(e)
	s.notify(r.text)
	return r
}

func (s *session) notify(text string) {
	if s.refused != nil && s.ctx.Err() == nil {
		s.reporting.Lock()
		defer s.reporting.Unlock()
		s.refused(text)
	}
}

// allowed logs that a request or a tunnel goes ahead, for the entry's reason.
func (v *view) allowed(e audit.Entry) {
	e.Decision = audit.Allow
	v.record(e)
}

// record writes to the log. Traffic does not stop for a log that cannot be
// written, as on a full disk.
func (v *view) record(e audit.Entry) {
	e.Sandbox, e.SandboxID = v.Sandbox.Name, v.Sandbox.ID
	for _, field := range []*string{&e.Host, &e.Method, &e.Path, &e.Reason} {
		text := hideTokens(v.scrub.String(*field))
		*field = strings.ToValidUTF8(text[:min(len(text), maxField)], "?")
	}
	v.log.Append(e)
}

// hideTokens removes the random part of every stand-in, whichever sandbox's.
func hideTokens(text string) string {
	start := strings.Index(text, tokenPrefix)
	if start < 0 {
		return text
	}
	var out strings.Builder
	out.WriteString(text[:start])
	for i, part := range strings.Split(text[start:], "-") {
		if i > 0 {
			out.WriteByte('-')
		}
		if len(part)-len(strings.TrimLeft(part, "0123456789abcdef")) >= tokenDigits {
			part = "REDACTED" + part[tokenDigits:]
		}
		out.WriteString(part)
	}
	return out.String()
}
