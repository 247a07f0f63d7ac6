package policy

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
)

func policyOf(t testing.TB, allow, deny []string) *Policy {
	t.Helper()
	allowed, err := Parse(allow...)
	denied, denyErr := Parse(deny...)
	if err != nil || denyErr != nil {
		t.Fatal(err, denyErr)
	}
	return New(allowed, denied)
}

// request reads "METHOD host/path". The method "-" is a WebSocket's.
func request(t testing.TB, text string) Request {
	t.Helper()
	method, place, _ := strings.Cut(text, " ")
	authority, path, _ := strings.Cut(place, "/")
	target, err := ParseTarget(authority, 443)
	if err != nil {
		t.Fatal(err)
	}
	return Request{target, strings.TrimPrefix(method, "-"), "/" + path}
}

func wantVerdicts(t *testing.T, p *Policy, wants map[Verdict][]string) {
	t.Helper()
	for want, requests := range wants {
		for _, text := range requests {
			if d := p.Request(request(t, text)); d.Verdict != want {
				t.Errorf("%s: got verdict %d (%s), want %d", text, d.Verdict, d.Reason(), want)
			}
		}
	}
}

func TestNarrowRules(t *testing.T) {
	p := policyOf(t,
		[]string{"GET HEAD api.test/repos/acme/**", "PUT api.test/@acme/*", "api.test/files/*.txt", "open.test", "*.wide.test", "open.test:22"},
		[]string{"api.test/repos/acme/secret/**", "DELETE open.test", "open.test/admin/**", "bad.wide.test"})
	wantVerdicts(t, p, map[Verdict][]string{
		Allowed: {
			"GET api.test/repos/acme", "HEAD API.Test./repos/acme/a/b/", "GET api.test:80/repos/%61cme/a", "GET api.test/repos/acme/a%2Fb",
			"GET api.test/repos/acme//a", "PUT api.test/@acme%2fpad", "PUT api.test/@acme/pad", "- api.test/files/a.txt",
			"POST open.test/administer", "GET a.wide.test/../x",
		},
		Unlisted: {
			"POST api.test/repos/acme/a", "get api.test/repos/acme/a", "- api.test/repos/acme/a", "GET api.test/repos/acme-evil/a",
			"GET api.test/repos/ACME/a", "GET api.test/repos%2Facme/a", "GET api.test/repos//acme/a", "GET api.test:8443/repos/acme/a",
			"PUT api.test/@acme%2fpad%2fmore", "PUT api.test/@evil%2fpad", "GET api.test/files/a%2Fb.txt", "GET api.test/files/a.exe%3F.txt",
		},
		Denied: {
			"GET api.test/repos/acme/secret", "GET api.test/repos/acme/SECRET/a", "GET api.test/repos/acme//secret", "GET api.test/repos/acme/%73ecret%2Fa",
			"DELETE open.test/a", "delete open.test/a", "- open.test/a", "GET open.test/admin%3Fx", "GET open.test:22/admin", "GET BAD.wide.test:8443/",
		},
		Unclear: {
			"GET api.test/repos/acme/../evil", "GET api.test/repos/acme/%2e%2E/evil", "GET api.test/repos/acme/..%2Fevil", "GET api.test/repos/acme/..;/evil",
			"GET api.test/repos/acme/%252e%252e/evil", `GET api.test/repos/acme/..\evil`, "GET api.test/repos/acme/%c0%ae%c0%ae/evil",
			"GET open.test/./admin", "GET open.test//admin", "GET open.test/admin%00", "GET open.test/admin;x", "GET open.test/%u0061dmin",
		},
	})
	for host, want := range map[string]Verdict{
		"api.test": Inspect, "open.test": Inspect, "open.test:22": Inspect, "a.wide.test": Allowed, "bad.wide.test": Denied, "other.test": Unlisted,
	} {
		if d := p.Connect(request(t, "- "+host).Target); d.Verdict != want {
			t.Errorf("a connection to %s: got verdict %d (%s), want %d", host, d.Verdict, d.Reason(), want)
		}
	}
}

func TestReadOnlyPresetsOnlyRead(t *testing.T) {
	wantVerdicts(t, policyOf(t, []string{"@github:read", "@gitlab:read", "@npm:read", "@pypi:read", "@crates:read"}, nil), map[Verdict][]string{
		Allowed: {
			"GET github.com/a/b.git/info/refs", "POST github.com/a/b.git/git-upload-pack", "POST github.com/a/b/git-upload-pack",
			"POST gitlab.com/group/sub/b.git/git-upload-pack", "GET registry.npmjs.org/@a%2fb", "POST registry.npmjs.org/-/npm/v1/security/advisories/bulk",
		},
		Unlisted: {
			"POST github.com/a/b.git/git-receive-pack", "POST github.com/a/b.git/git-receive-pack%3F/git-upload-pack", "POST api.github.com/gists",
			"POST api.github.com/graphql", "POST gitlab.com/a/b.git/git-receive-pack", "PUT registry.npmjs.org/@a%2fb", "POST pypi.org/legacy/",
			"PUT crates.io/api/v1/crates/new",
		},
	})
}

func TestTheGoPresetOpensOneBucket(t *testing.T) {
	for _, name := range []string{"@go", "@go:read"} {
		wantVerdicts(t, policyOf(t, []string{name}, nil), map[Verdict][]string{
			Allowed:  {"GET storage.googleapis.com/proxy-golang-org-prod/a.zip"},
			Unlisted: {"PUT storage.googleapis.com/proxy-golang-org-prod/a", "GET storage.googleapis.com/mine/a", "GET mine.storage.googleapis.com/a"},
		})
	}
}

func TestSplit(t *testing.T) {
	got := Split(" a.test,GET HEAD b.test/c/**, @npm\r\nGET,POST d.test PUT")
	if want := []string{"a.test", "GET HEAD b.test/c/**", "@npm", "GET POST d.test", "PUT"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// serverReadings returns what various servers make of a path. It shares no code with the policy.
func serverReadings(raw string) (all []string) {
	decode := func(text string) string {
		if plain, err := url.PathUnescape(text); err == nil {
			return plain
		}
		return text
	}
	withoutParameters := func(text string) string {
		segments := strings.Split(text, "/")
		for i := range segments {
			segments[i], _, _ = strings.Cut(segments[i], ";")
		}
		return strings.Join(segments, "/")
	}
	for _, text := range []string{decode(raw), decode(decode(raw)), decode(path.Clean(raw))} {
		cut := text[:strings.IndexAny(text+"?", "?#\x00")]
		for _, reading := range []string{text, cut, strings.ReplaceAll(text, `\`, "/"), withoutParameters(text)} {
			all = append(all, path.Clean(reading))
		}
	}
	return all
}

// checkPath holds the two promises about a path: no server reads an allowed one as
// outside the allowed directory, or as inside the denied one.
func checkPath(t *testing.T, allowing, denying *Policy, raw string) (allowed bool) {
	req := Request{Target{"a.test", 443}, "GET", raw}
	allowed, passes := allowing.Request(req).Verdict == Allowed, denying.Request(req).Verdict == Allowed
	for _, reading := range serverReadings(raw) {
		if allowed && !strings.HasPrefix(reading+"/", "/a/b/") {
			t.Fatalf("%q is allowed by /a/b/**, and can be read as %q", raw, reading)
		}
		if passes && strings.HasPrefix(strings.ToLower(reading)+"/", "/a/b/") {
			t.Fatalf("%q is not denied by /a/b/**, and can be read as %q", raw, reading)
		}
	}
	return allowed
}

func pathPolicies(t testing.TB) (allowing, denying *Policy) {
	return policyOf(t, []string{"a.test/a/b/**"}, nil), policyOf(t, []string{"a.test"}, []string{"a.test/a/b/**"})
}

func pick(r *rand.Rand, words string) string {
	all := strings.Split(words, " ")
	return all[r.IntN(len(all))]
}

func TestNoSpellingOfAPathGetsRoundARule(t *testing.T) {
	allowing, denying := pathPolicies(t)
	r, allowed := rand.New(rand.NewPCG(15, 0)), 0
	for range 20000 {
		raw := pick(r, "/a/b /a/b /a /%61 /c")
		for range r.IntN(5) {
			raw += pick(r, `/ / / / // %2f %2F %252f \ %5c`) + pick(r, "a b b B %62 %2562 c . .. .. %2e%2e .%2E %252e%252e ..; b;x b%3F b%23 b%00")
		}
		if checkPath(t, allowing, denying, raw) {
			allowed++
		}
	}
	if allowed < 2000 {
		t.Errorf("only %d paths were allowed, so little was checked", allowed)
	}
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/a/b/c", "/a/b/../c", "/a//b", "/a%2fb", "/c/%2e%2e/a/b", "/a/b%3F", "/@a%2fb", "/a/b;c", "*"} {
		f.Add(seed)
	}
	allowing, denying := pathPolicies(f)
	f.Fuzz(func(t *testing.T, raw string) { checkPath(t, allowing, denying, raw) })
}

// The entry that a person is offered must allow the request, and be safe to show and to paste.
func FuzzEntry(f *testing.F) {
	for _, seed := range []string{"/", "/a/b", "/@a%2fb", "/a'$(b)", "/é\u009b", "/a b,c", "/*", "/a/"} {
		f.Add("POST", seed)
	}
	f.Fuzz(func(t *testing.T, method, raw string) {
		req := Request{Target{"a.test", 443}, method, raw}
		entry := req.Entry()
		if entry == "" {
			return
		}
		if strings.ContainsFunc(entry, func(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '*' }) || len(Split(entry)) != 1 {
			t.Fatalf("%q gives the entry %q", raw, entry)
		}
		if d := policyOf(t, []string{entry}, nil).Request(req); d.Verdict != Allowed {
			t.Fatalf("%q gives the entry %q, but %s", raw, entry, d.Reason())
		}
	})
}

func FuzzSplit(f *testing.F) {
	f.Add("GET HEAD a.test/b/**, @npm:read [::1]:22")
	f.Fuzz(func(t *testing.T, text string) {
		entries := Split(text)
		if again := Split(strings.Join(entries, ",")); !slices.Equal(again, entries) {
			t.Fatalf("%q gives %q and then %q", text, entries, again)
		}
	})
}

func randomRules(r *rand.Rand, most int) (rules []string) {
	for range r.IntN(most + 1) {
		rule := pick(r, "a.test b.a.test *.a.test *.test *") + pick(r, "  :443 :8443") + pick(r, "  /a /a/** /a/* /*/b /**/b /A/b* /b/**")
		rules = append(rules, strings.ReplaceAll(pick(r, "  GET_ POST_ GET_POST_"), "_", " ")+rule)
	}
	return rules
}

// TestListsAreTheSumOfTheirRules checks the index against each rule taken alone. It
// follows that deny wins, and that the order of rules does not matter.
func TestListsAreTheSumOfTheirRules(t *testing.T) {
	r, seen := rand.New(rand.NewPCG(15, 1)), map[Verdict]int{}
	for range 3000 {
		allow, deny := randomRules(r, 8), randomRules(r, 3)
		req := request(t, pick(r, "GET POST -")+" "+pick(r, "a.test b.a.test c.example")+pick(r, " :80 :8443")+pick(r, "/ /a /a/b /A/b /b/a/b /a%2Fb"))
		want := Unlisted
		if slices.ContainsFunc(deny, func(rule string) bool { return policyOf(t, nil, []string{rule}).Request(req).Verdict == Denied }) {
			want = Denied
		} else if slices.ContainsFunc(allow, func(rule string) bool { return policyOf(t, []string{rule}, nil).Request(req).Verdict == Allowed }) {
			want = Allowed
		}
		p := policyOf(t, allow, deny)
		d, tunnel := p.Request(req), p.Connect(req.Target).Verdict
		about := fmt.Sprintf("%+v under %q less %q", req, allow, deny)
		switch seen[want]++; {
		case d.Verdict != want:
			t.Fatalf("%s: got verdict %d, want %d", about, d.Verdict, want)
		case want != Unlisted && !strings.Contains(d.Reason(), d.Rule.String()):
			t.Fatalf("%s: the reason %q does not name the rule", about, d.Reason())
		case tunnel != Inspect && (tunnel == Allowed) != (want == Allowed):
			t.Fatalf("%s: the request has verdict %d, and its connection %d", about, want, tunnel)
		}
	}
	if min(seen[Allowed], seen[Denied], seen[Unlisted]) < 200 {
		t.Errorf("the verdicts were too uneven to check them all: %v", seen)
	}
}
