package policy

import (
	"iter"
	"slices"
	"strings"
)

// An index finds the few rules that could apply to a request, by host and then by
// the start of the path, so that the others cost nothing.
type index struct {
	sites map[Target]*site // by a rule's own host and port
	ports map[string][]int // the ports of each host in sites
}

// A site is the rules for one host pattern and port.
type site struct {
	whole  *Rule // the first that is not narrow
	narrow *Rule // the first that is
	paths  node
}

// A node holds the narrow rules whose paths have the same segments before any wildcard.
type node struct {
	rules []narrowRule
	below map[string]*node // by folded segment
}

type narrowRule struct {
	Rule
	pattern, folded readings
}

func newIndex(list List) index {
	x := index{map[Target]*site{}, map[string][]int{}}
	for _, r := range list {
		key := Target{r.Host, r.Port}
		s := x.sites[key]
		if s == nil {
			s = new(site)
			x.sites[key], x.ports[r.Host] = s, append(x.ports[r.Host], r.Port)
		}
		s.add(r)
	}
	return x
}

func (s *site) add(r Rule) {
	if !r.Narrow() {
		if s.whole == nil {
			s.whole = &r
		}
		return
	}
	if s.narrow == nil {
		s.narrow = &r
	}
	pattern, _ := readPath(r.Path) // Parse has checked it, and no path gives no segments.
	rule := narrowRule{r, pattern, pattern.folded()}
	n := &s.paths
	for _, segment := range rule.folded.loose {
		if strings.Contains(segment, "*") {
			break
		}
		if n.below == nil {
			n.below = map[string]*node{}
		}
		if n.below[segment] == nil {
			n.below[segment] = new(node)
		}
		n = n.below[segment]
	}
	n.rules = append(n.rules, rule)
}

// patterns yields the host patterns that cover a host, narrowest first.
func patterns(host string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield(host) {
			return
		}
		for i := range len(host) {
			if host[i] == '.' && !yield("*"+host[i:]) {
				return
			}
		}
		yield("*")
	}
}

// sitesFor returns the sites that cover t, first those that state its port. The
// ones that state no port count only with unstated.
func (x index) sitesFor(t Target, unstated bool) (found []*site) {
	if len(x.sites) == 0 {
		return nil
	}
	for host := range patterns(t.Host) {
		if s := x.sites[Target{host, t.Port}]; s != nil {
			found = slices.Insert(found, 0, s)
		}
		if s := x.sites[Target{host, 0}]; s != nil && unstated {
			found = append(found, s)
		}
	}
	return found
}

// find returns the first rule on the way to the folded segments that satisfies match.
func (n *node) find(segments []string, match func(*narrowRule) bool) *Rule {
	for n != nil {
		for i := range n.rules {
			if match(&n.rules[i]) {
				return &n.rules[i].Rule
			}
		}
		if len(segments) == 0 {
			break
		}
		n, segments = n.below[segments[0]], segments[1:]
	}
	return nil
}
