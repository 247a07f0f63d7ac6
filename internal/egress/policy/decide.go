package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Policy allows what its allowlist does, less what its deny list covers. It does
// not change, and the time that it takes does not grow with rules for other hosts
// and directories.
type Policy struct{ allow, deny index }

// New returns the policy of two lists that [Parse] has made.
func New(allow, deny List) *Policy { return &Policy{newIndex(allow), newIndex(deny)} }

// A Verdict is what a policy makes of a connection or a request.
type Verdict int

const (
	Unlisted Verdict = iota // no rule covers it
	Allowed
	Denied
	// Inspect is for a connection whose requests must be judged one by one.
	Inspect
	// Unclear is for a request whose path matters, and could be read in too many ways.
	Unclear
)

// A Decision is a verdict with its grounds.
type Decision struct {
	Verdict Verdict
	Rule    Rule  // the one that decided, if any did
	flaw    error // what is unclear
}

// Reason says why, in words that quote nothing of the request.
func (d Decision) Reason() string {
	rule := cmp.Or(d.Rule.Preset, d.Rule.String())
	switch d.Verdict {
	case Allowed:
		return "allowed by " + rule
	case Denied:
		return "it is denied by the rule " + rule
	case Inspect:
		return "the rule " + rule + " is about methods or paths"
	case Unclear:
		return fmt.Sprintf("its path %v, so the rules for paths cannot judge it", d.flaw)
	}
	return "it is not on the allowlist"
}

// Connect decides on a connection. Only one that is Allowed may be a tunnel. Its
// rule is, if possible, one that states the port.
func (p *Policy) Connect(t Target) Decision {
	denied, partlyDenied := firstRules(p.deny.sitesFor(t, true))
	allowed, partlyAllowed := firstRules(p.allow.sitesFor(t, t.Web()))
	switch {
	case denied != nil:
		return Decision{Verdict: Denied, Rule: *denied}
	case allowed != nil && partlyDenied != nil:
		return Decision{Verdict: Inspect, Rule: *partlyDenied}
	case allowed != nil:
		return Decision{Verdict: Allowed, Rule: *allowed}
	case partlyAllowed != nil:
		return Decision{Verdict: Inspect, Rule: *partlyAllowed}
	}
	return Decision{}
}

// Restricts reports whether the deny list covers any request to t.
func (p *Policy) Restricts(t Target) bool { return len(p.deny.sitesFor(t, true)) > 0 }

func firstRules(sites []*site) (whole, narrow *Rule) {
	for _, s := range sites {
		whole, narrow = cmp.Or(whole, s.whole), cmp.Or(narrow, s.narrow)
	}
	return whole, narrow
}

// A Request is an HTTP request, as far as rules are concerned.
type Request struct {
	Target
	// Method is empty for a request that could do what any method does, as one
	// that opens a WebSocket can. No rule that names methods allows that, and
	// every one denies it.
	Method string
	Path   string // as it was sent, without the query
}

// Request decides on a request. The verdict is never Inspect.
func (p *Policy) Request(r Request) Decision {
	denying, allowing := p.deny.sitesFor(r.Target, true), p.allow.sitesFor(r.Target, r.Web())
	denied, partlyDenied := firstRules(denying)
	allowed, partlyAllowed := firstRules(allowing)
	switch {
	case denied != nil:
		return Decision{Verdict: Denied, Rule: *denied}
	case partlyDenied == nil && allowed != nil:
		return Decision{Verdict: Allowed, Rule: *allowed}
	case partlyDenied == nil && partlyAllowed == nil:
		return Decision{}
	}
	path, flaw := readPath(r.Path)
	folded, method := path.folded(), strings.ToUpper(r.Method)
	denies := func(rule *narrowRule) bool {
		return (rule.Methods == "" || method == "" || hasWord(rule.Methods, method)) &&
			(rule.Path == "" || flaw == nil && (matchPath(rule.folded.strict, folded.strict) ||
				matchPath(rule.folded.loose, folded.loose) || matchPath(rule.folded.loose, folded.cut)))
	}
	allows := func(rule *narrowRule) bool {
		return (rule.Methods == "" || hasWord(rule.Methods, r.Method)) &&
			(rule.Path == "" || flaw == nil && matchPath(rule.pattern.strict, path.strict) &&
				matchPath(rule.pattern.loose, path.loose) && matchPath(rule.pattern.cut, path.cut))
	}
	for _, s := range denying {
		if rule := cmp.Or(s.paths.find(folded.loose, denies), s.paths.find(folded.cut, denies)); rule != nil {
			return Decision{Verdict: Denied, Rule: *rule}
		}
	}
	for _, s := range allowing {
		allowed = cmp.Or(allowed, s.paths.find(folded.loose, allows))
	}
	switch {
	case flaw != nil && (slices.ContainsFunc(denying, hasPaths) || allowed == nil && slices.ContainsFunc(allowing, hasPaths)):
		return Decision{Verdict: Unclear, flaw: flaw}
	case allowed != nil:
		return Decision{Verdict: Allowed, Rule: *allowed}
	}
	return Decision{}
}

func hasPaths(s *site) bool {
	return len(s.paths.below) > 0 || slices.ContainsFunc(s.paths.rules, func(r narrowRule) bool { return r.Path != "" })
}

// Entry returns the entry that allows r and as little else as can be, or "" if
// there is none. It is ASCII, and safe between single quotes in a shell.
func (r Request) Entry() string {
	var path strings.Builder
	for _, c := range []byte(r.Path) {
		if c <= ' ' || c > '~' || strings.IndexByte("'\"`$<>,", c) >= 0 {
			fmt.Fprintf(&path, "%%%02X", c)
		} else {
			path.WriteByte(c)
		}
	}
	if !strings.HasPrefix(r.Path, "/") || strings.Contains(r.Path, "*") || r.Method != "" && !IsMethod(r.Method) {
		return ""
	}
	entry, _ := Canonical(r.Method + " " + r.Target.Entry() + path.String())
	return entry
}

// Covers reports whether the allowlist has a rule for host, on any port.
func (p *Policy) Covers(host string) bool {
	for pattern := range patterns(host) {
		if p.allow.ports[pattern] != nil {
			return true
		}
	}
	return false
}

// Ports returns 80, 443 and the ports that the allowlist states for host, in order.
func (p *Policy) Ports(host string) []int {
	ports := []int{80, 443}
	for pattern := range patterns(host) {
		ports = append(ports, p.allow.ports[pattern]...)
	}
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port int) bool { return port == 0 })
}
