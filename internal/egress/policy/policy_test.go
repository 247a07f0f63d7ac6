package policy

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestCanonical(t *testing.T) {
	for entry, want := range map[string]string{
		" Example.COM. ": "example.com", "*.Bücher.example:8443": "*.xn--bcher-kva.example:8443", "ｅxample。com": "example.com",
		"my_host": "my_host", "[2001:DB8:0::1]:22": "[2001:db8::1]:22", "[::1]": "::1", "2001:db8::1": "2001:db8::1",
		"192.0.2.1:080": "192.0.2.1:80", "@NPM": "@npm", "*": "*", "*:22": "*:22", "1password.com": "1password.com",
		"HEAD  GET GET A.test:8443/Docs/**/": "GET HEAD a.test:8443/Docs/**", "a.test/@scope/*": "a.test/@scope/*",
		"GET a.test/": "GET a.test/", "POST *": "POST *", "@NPM:Read": "@npm:read", "[::1]/a": "::1/a",
	} {
		if got, err := Canonical(entry); got != want {
			t.Errorf("%q: got %q, %v, want %q", entry, got, err, want)
		}
	}
	for _, entry := range []string{
		"", ".", ".a", "a..b", "a..", "a b", "a,b", "-a", "a:0", "a:65536", "a:+1", "a:", ":80", "a*.b", "*a.b", "a.*", "*.*.a", "*.",
		"*.2.3.4", "*.1.2.3.4", "127.1", "0x7f000001", "0177.0.0.1", "[1.2.3.4]", "fe80::1%eth0", "[::1", "http://a", "10.0.0.0/8", "@", "@x",
		"GET", "get a", "GTE a", "CONNECT a", "GET @npm", "a/", "a//b", "a/b//c", "a/../b", "a/b?c", "a/b**", "a/%2A", "a/%zz", "/a",
		"me:secret@a/b", "GET https://a/b", "::/0", "@npm:write",
		"a\x00", "a\xff", strings.Repeat("a", 64), strings.Repeat("a.", 128),
	} {
		if got, err := Canonical(entry); err == nil {
			t.Errorf("%q: got %q, want an error", entry, got)
		}
	}
}

func TestMatch(t *testing.T) {
	list, err := Parse("a.test", "*.b.test", "c.test:22", "a.test:443", "@pypi", "[2001:db8::1]")
	if err != nil {
		t.Fatal(err)
	}
	for authority, want := range map[string]string{
		"a.test:80": "a.test", "A.TEST.": "a.test:443", "a.test:22": "", "x.a.test": "", "xa.test": "", "a.test.evil.test": "",
		"x.b.test": "*.b.test", "y.x.b.test:80": "*.b.test", "b.test": "", "xb.test": "", "c.test:22": "c.test:22", "c.test": "",
		"pypi.org": "pypi.org", "[2001:db8:0:0::1]:80": "2001:db8::1",
	} {
		target, err := ParseTarget(authority, 443)
		if d := New(list, nil).Connect(target); err != nil || d.Rule.String() != want || (d.Verdict == Allowed) != (want != "") {
			t.Errorf("%s: got %q, %v, want %q", authority, d.Rule, err, want)
		}
	}
}

func TestPresetsAreCanonical(t *testing.T) {
	for name, hosts := range Presets() {
		if !slices.Equal(preset(name), hosts) {
			t.Errorf("%s is listed twice", name)
		}
		for _, host := range hosts {
			if got, err := Canonical(host); got != host || strings.Contains(host, ":") {
				t.Errorf("%s has %q, which reads as %q, %v", name, host, got, err)
			}
		}
	}
}

func TestForbids(t *testing.T) {
	for want, addrs := range map[string]string{
		"":             "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 2001:4860:4860::8888",
		"loopback":     "127.0.0.1 127.255.0.3 ::1",
		"private":      "10.0.0.1 172.31.255.255 192.168.1.1 fd00:ec2::254 fec0::1",
		"link-local":   "169.254.169.254 fe80::1 fe80::1%eth0",
		"carrier-NAT":  "100.64.0.0 100.100.100.200",
		"unspecified":  "0.0.0.0 0.1.2.3 ::",
		"multicast":    "224.0.0.1 239.1.1.1 ff02::1",
		"metadata":     "168.63.129.16",
		"IPv4-in-IPv6": "::ffff:8.8.8.8 ::ffff:127.0.0.1 ::10.0.0.1 ::ffff:0:a00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001:0:1::1 2606:4700::5efe:a00:1",
		"reserved":     "192.0.0.192 198.18.0.1 203.0.113.1 255.255.255.255 2001:db8::1 100::1",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if got := Exempt(nil).Forbids(netip.MustParseAddr(addr)); got != want {
				t.Errorf("%s: got %q, want %q", addr, got, want)
			}
		}
	}
	exempt, err := ParseExempt([]string{"10.1.2.3/16", " 127.0.0.1", "::/0"})
	for addr, want := range map[string]bool{"10.1.9.9": true, "10.2.0.0": false, "127.0.0.1": true, "127.0.0.2": false, "fd00::1": true, "::ffff:127.0.0.2": false} {
		if got := exempt.Forbids(netip.MustParseAddr(addr)) == ""; got != want {
			t.Errorf("%s exempt: got %v, %v", addr, got, err)
		}
	}
}

// The entry that a refusal suggests must allow the target and be safe to paste.
func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"a.test", "A.test.:8443", "[::1]:22", "::ffff:1.2.3.4", "bücher.test", "1.2.3.4", "*.a", "@npm", "GET HEAD a.test/b/**"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if entry, err := Canonical(text); err == nil {
			if again, err := Canonical(entry); again != entry {
				t.Fatalf("%q gives %q and then %q, %v", text, entry, again, err)
			}
		}
		target, err := ParseTarget(text, 443)
		if err != nil {
			return
		}
		list, err := Parse(target.Entry())
		if New(list, nil).Connect(target).Verdict != Allowed || strings.Trim(target.Entry(), "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]") != "" {
			t.Fatalf("%q gives the entry %q: %v", text, target.Entry(), err)
		}
	})
}
