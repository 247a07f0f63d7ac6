package egress

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

// newAskingRig has requests wait for that long.
func newAskingRig(t *testing.T, wait time.Duration, options ...func(*rig)) *rig {
	t.Parallel()
	return newRig(t, hello, append(options, func(r *rig) { r.rules.Ask, r.askWait = true, wait })...)
}

func (r *rig) pending() (rules []string) {
	for _, q := range must(Pending(r.dir, &r.sandbox)) {
		rules = append(rules, q.Rule)
	}
	return rules
}

// answerNext answers the first question with [Allow] or [Deny], once there is one.
func (r *rig) answerNext(answer func(string, *Sandbox, ...string) ([]string, error)) {
	go func() {
		for q, err := range Follow(r.Context(), r.dir, nil) {
			must(answer(r.dir, &q.Sandbox, must(q, err).Rule))
			return
		}
	}()
}

func TestAWaitingRequestFollowsTheAnswer(t *testing.T) {
	r := newAskingRig(t, time.Minute, narrowRules)
	c := r.client(true)
	for _, url := range []string{"http://a.test", "https://b.test", "https://c.test:8443", "https://narrow.test/other"} {
		r.answerNext(Allow)
		_, body := r.get(c, url)
		contains(t, body, "hello from")
	}
	r.answerNext(Allow)
	_, body := r.raw(tls.Client(r.direct("d.test", 443), r.trust("d.test")), "GET / HTTP/1.1\r\nHost: d.test\r\n\r\n")
	equal(t, "without the proxy variables", body, "hello from d.test")

	r.answerNext(Deny)
	for range 2 {
		_, body = r.get(c, "http://e.test")
		contains(t, body, "denied by the rule e.test")
	}
	saved := must(LoadSaved(r.dir, &r.sandbox))
	equal(t, "saved", fmt.Sprint(saved.Allow, saved.Deny), "[a.test b.test c.test:8443 GET narrow.test/other d.test] [e.test]")
	equal(t, "saved for all", len(must(LoadSaved(r.dir, nil)).Allow), 0)
	equal(t, "pending", len(r.pending()), 0)
}

func TestAnUnansweredRequestStaysListedUntilARuleCoversIt(t *testing.T) {
	r := newAskingRig(t, time.Millisecond, narrowRules)
	c := r.client(false)
	for _, place := range []string{"a.test", "a.test/again", "b.test:5432", "narrow.test/x/y", "narrow.test/z"} {
		_, body := r.get(c, "http://"+place)
		contains(t, body, "nobody has approved it yet", "hutch egress allow -n first ")
	}
	equal(t, "pending", fmt.Sprint(r.pending()), "[a.test b.test:5432 GET narrow.test/x/y GET narrow.test/z]")
	equal(t, "connections made", len(r.take(&r.dialled)), 0)

	must(Deny(r.dir, nil, "b.test"))
	must(Allow(r.dir, &r.sandbox, "narrow.test/x/**"))
	must(Allow(r.dir, &Sandbox{ID: "two"}, "a.test"))
	equal(t, "pending after the answers", fmt.Sprint(r.pending()), "[a.test GET narrow.test/z]")
	must(0, Forget(r.dir, r.sandbox))
	equal(t, "pending once the sandbox is gone", len(r.pending()), 0)
}

// The rig's own resolver and dialer stand in for the network, so no address here is reached.
func TestADeniedOrPrivateAddressIsNeverOffered(t *testing.T) {
	r := newAskingRig(t, time.Millisecond, narrowRules, func(r *rig) {
		r.rules.Hosts, r.names["hidden.test"] = map[string]string{"mapped.test": "10.0.0.7"}, []string{"10.0.0.7"}
	})
	c := r.client(false)
	for _, place := range []string{
		"denied.test:8080", "open.test/admin", "narrow.test/acme/../x", "narrow.test/" + r.token, "narrow.test/" + strings.Repeat("x", maxEntry),
		"10.0.0.7", "[fd00::1]", "mapped.test", "localhost", "db", "printer.local", "db.internal",
	} {
		resp, _ := r.get(c, "http://"+place)
		equal(t, place, fmt.Sprint(resp.StatusCode, r.pending()), "403 []")
	}
	// Only a look-up could tell about this name, and that would carry it out. A yes does not open its address.
	must(Allow(r.dir, &r.sandbox, "hidden.test"))
	_, body := r.get(c, "http://hidden.test")
	contains(t, body, "is not public")
	equal(t, "connections made", len(r.take(&r.dialled)), 0)
}

func TestWhatTheSandboxAsksForStaysText(t *testing.T) {
	r := newAskingRig(t, time.Millisecond, narrowRules)
	_, body := r.raw(r.open(r.addr), "POST http://narrow.test/it's/$(id)/`id`/\u202e HTTP/1.1\r\nHost: narrow.test\r\n\r\n")
	const rule = "POST narrow.test/it%27s/%24(id)/%60id%60/%E2%80%AE"
	contains(t, body, "'"+rule+"'")
	equal(t, "pending", fmt.Sprint(r.pending()), "["+rule+"]")
}

func TestTheQueueIsBounded(t *testing.T) {
	r := newAskingRig(t, time.Minute)
	answers := make(chan string)
	const extra = 8
	for i := range maxQuestions + extra {
		conn := r.open(r.addr)
		fmt.Fprintf(conn, "GET http://h%d.test/ HTTP/1.0\r\n\r\n", i)
		go func() { answer, _ := io.ReadAll(conn); answers <- string(answer) }()
	}
	for range extra {
		contains(t, <-answers, "403 hutch refused")
	}
	equal(t, "questions", len(r.pending()), maxQuestions)
	resp, _ := r.get(r.client(false), "https://open.test")
	equal(t, "an allowed request meanwhile", resp.StatusCode, http.StatusOK)
	must(Allow(r.dir, &r.sandbox, "*.test"))
	for range maxQuestions {
		contains(t, <-answers, "hello from")
	}
}
