package serve

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/serve/fleet"
)

const someID = "abcdefghijklmnopqrstuvwxy"

func leaseOf(body string) (fleet.Lease, error) {
	var c createJSON
	if err := decode([]byte(body), &c); err != nil {
		return fleet.Lease{}, err
	}
	return c.lease()
}

func TestNetworkRules(t *testing.T) {
	const deny = `"denyOut": ["0.0.0.0/0"]`
	for body, want := range map[string]string{
		`{}`:                                    "null",
		`{"network": null}`:                     "null",
		`{"network": {"allowOut": ["a.test"]}}`: "null",
		`{"network": {"rules": {}, "maskRequestHost": ""}}`:                       "null",
		`{"network": {` + deny + `, "allowOut": ["0.0.0.0/0"]}}`:                  "null",
		`{"allow_internet_access": false}`:                                        "[]",
		`{"network": {` + deny + `}}`:                                             "[]",
		`{"allow_internet_access": false, "network": {"allowOut": ["*.a.test"]}}`: `["*.a.test"]`,
		`{"network": {` + deny + `, "allowOut": ["192.0.2.1/32"]}}`:               `["192.0.2.1"]`,
		`{"network": {` + deny + `, "allowOut": ["192.0.2.0/24"]}}`:               "a range of addresses in allowOut is not supported",
		`{"network": {` + deny + `, "allowOut": ["::/0"]}}`:                       "a range of addresses in allowOut is not supported",
		`{"network": {"denyOut": ["192.0.2.1"]}}`:                                 "denying only some addresses is not supported",
		`{"network": {"egressProxy": {"address": "proxy.test:1"}}}`:               "network.egressProxy is not supported",
		`{"network": {"denyIn": true}}`:                                           "network.denyIn is not supported",
	} {
		lease, err := leaseOf(body)
		got, _ := json.Marshal(lease.Only)
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.HasPrefix(string(got), want) {
			t.Errorf("%s\n got %s\nwant %s", body, got, want)
		}
	}
}

func FuzzCreate(f *testing.F) {
	f.Add(`{"templateID": "a", "metadata": {"a": "b"}, "envVars": {"A": "b"}, "autoResume": {"enabled": true}}`)
	f.Add(`{"allow_internet_access": false, "network": {"allowOut": ["a.test", "::1/128"], "denyOut": ["0.0.0.0/0"]}}`)
	f.Add(`{"network": {"denyOut": ["0.0.0.0/0"], "allowOut": [` + strings.Repeat(`"`+strings.Repeat("a.", 126)+`",`, maxAllowOut-1) + `"a"]}}`)
	f.Fuzz(func(t *testing.T, body string) {
		lease, err := leaseOf(body)
		if err != nil {
			return
		}
		lease.Template = "" // it has to be one of the server's
		if data, _ := json.Marshal(lease); len(data) > engine.MaxAnnotation-4<<10 {
			t.Errorf("a lease of %d bytes leaves no room in a note", len(data))
		}
	})
}

func FuzzQuery(f *testing.F) {
	f.Add("state=running,paused&limit=2&order=asc&startedAfter=2026-01-02T15:04:05Z&nextToken=1-"+someID, "a key", "100% +&=")
	f.Add("metadata=%25zz;&limit=0", "", "%41")
	f.Fuzz(func(t *testing.T, raw, key, value string) {
		if q, err := parseQuery(raw); err == nil {
			q.page([]fleet.Info{{ID: someID}, {ID: someID}})
		}
		inner := url.Values{url.PathEscape(key): {url.PathEscape(value)}}.Encode()
		q, err := parseQuery(url.Values{"metadata": {inner}}.Encode())
		if got, ok := q.metadata[key]; err != nil || !ok || got != value {
			t.Errorf("%q=%q came through as %q, %v", key, value, q.metadata, err)
		}
	})
}

func TestPagesSkipAndRepeatNothing(t *testing.T) {
	var infos []fleet.Info
	for i := range 7 {
		infos = append(infos, fleet.Info{ID: someID[1:] + string(rune('a'+i)), Lease: fleet.Lease{Started: time.Unix(int64(i/3), 0)}})
	}
	for order, want := range map[string]string{"asc": "abcdefg", "desc": "gfedcba"} {
		left, got := slices.Clone(infos), ""
		for next, first := "", true; first || next != ""; first = false {
			q, err := parseQuery(fmt.Sprintf("limit=2&order=%s&nextToken=%s", order, next))
			if err != nil {
				t.Fatal(err)
			}
			var page []sandboxJSON
			page, next = q.page(left)
			for _, box := range page { // each is killed as it is listed
				got += box.SandboxID[len(someID)-1:]
				left = slices.DeleteFunc(left, func(info fleet.Info) bool { return info.ID == box.SandboxID })
			}
		}
		if got != want {
			t.Errorf("in the order %s the pages have %s", order, got)
		}
	}
}

func FuzzHost(f *testing.F) {
	f.Add("8000-"+someID+".localhost:8780", "")
	f.Add("[::1]:80", "+1")
	f.Add("127.0.0.1:80", "65536")
	f.Fuzz(func(t *testing.T, host, port string) {
		r := &http.Request{Host: host, Header: http.Header{"E2b-Sandbox-Port": {port}}}
		hostName(host)
		new(Server).domain(r)
		if to, byHost := addressOf(r); to.port < 0 || to.port > 65535 || byHost && (to.port == 0 || !fleet.IsID(to.id)) {
			t.Errorf("%q is %+v", host, to)
		}
	})
}
