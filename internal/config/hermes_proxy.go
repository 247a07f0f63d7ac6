package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

func (l *Loaded) readProxy(section value) error {
	var enabled bool
	if err := readSome(section, []key{{name: "enabled", read: one(&enabled, ParseBool)}}); err != nil || !enabled {
		return err
	}
	c := &l.config
	var source string
	var extra, denied []string
	err := readSome(section, []key{
		{name: "enforce_on_docker", read: one(&c.Egress.Enforce, statedBool)},
		{name: "credential_source", read: one(&source, asIs)},
		{name: "extra_allowed_hosts", read: list(&extra, words, anyItem)},
		{name: "upstream_deny_cidrs", read: list(&denied, words, addressRange)},
	})
	if err != nil {
		return err
	}
	if c.Network != hutch.NetworkNone {
		c.Network = hutch.NetworkProxy
	}
	c.Egress.Secrets = []hutch.Secret{}
	found, _ := egress.Discover(l.hermes.env.Get)
	for _, p := range egress.Providers() {
		// Hermes never opens GitHub, and has no use for Codex's key. Anyone can have a
		// host under Azure's wildcards, so those are open only by way of their secret.
		if p.Env == "GITHUB_TOKEN" || p.Env == "CODEX_API_KEY" {
			continue
		}
		if p.Env != "AZURE_OPENAI_API_KEY" {
			c.Egress.Allow = append(c.Egress.Allow, p.Hosts...)
		}
		if slices.Contains(found, p.Env) {
			c.Egress.Secrets = append(c.Egress.Secrets, hutch.Secret{Env: p.Env})
		}
	}
	c.Egress.Allow = append(c.Egress.Allow, extra...)
	if source != "" && clean(source) != "env" {
		l.noticef("proxy.credential_source is %s, but hutch reads keys only from the environment and %s", source, c.EnvFile)
	}
	if denied != nil {
		l.exemptUndenied(denied)
	}
	return nil
}

func addressRange(text, _ string) (string, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		text = fmt.Sprintf("%s/%d", addr, addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return "", fmt.Errorf("%.60q is not an address range; write one such as 10.0.0.0/8", text)
	}
	return prefix.Masked().String(), nil
}

// exemptUndenied turns a list that replaces Hermes's denied ranges into the
// parts of those ranges that it leaves open.
func (l *Loaded) exemptUndenied(denied []string) {
	var private []netip.Prefix
	for text := range strings.FieldsSeq("127.0.0.0/8 ::1/128 169.254.0.0/16 fe80::/10 10.0.0.0/8 172.16.0.0/12 " +
		"192.168.0.0/16 fc00::/7 100.64.0.0/10 198.18.0.0/15") {
		private = append(private, netip.MustParsePrefix(text))
	}
	open := private
	for _, text := range denied {
		deny := netip.MustParsePrefix(text)
		var left []netip.Prefix
		for _, p := range open {
			left = append(left, subtract(p, deny)...)
		}
		open = left
		if addr := deny.Addr(); addr.IsGlobalUnicast() && !addr.Is4In6() && !slices.ContainsFunc(private, deny.Overlaps) {
			l.noticef("proxy.upstream_deny_cidrs: %s is not denied, because hutch judges public addresses by host name alone", deny)
		}
	}
	e := &l.config.Egress
	for _, p := range open {
		e.AllowPrivate = append(e.AllowPrivate, p.String())
	}
	if len(open) > 0 {
		l.noticef("proxy.upstream_deny_cidrs lets allowed hosts resolve to these private addresses: %s", strings.Join(e.AllowPrivate, ", "))
	}
}

// subtract returns the ranges that cover p without hole.
func subtract(p, hole netip.Prefix) []netip.Prefix {
	switch {
	case !p.Overlaps(hole):
		return []netip.Prefix{p}
	case hole.Bits() <= p.Bits():
		return nil
	}
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return append(subtract(netip.PrefixFrom(p.Addr(), p.Bits()+1), hole), subtract(netip.PrefixFrom(upper, p.Bits()+1), hole)...)
}
