// Package policy decides which hosts, requests and addresses a sandbox may reach. It is
// pure: it resolves nothing and reads no file.
package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// A Target is a host, in the form that [Normalize] gives, and a port.
type Target struct {
	Host string
	Port int
}

func (t Target) String() string { return net.JoinHostPort(t.Host, strconv.Itoa(t.Port)) }

// Web reports whether the port is one that an entry without a port allows.
func (t Target) Web() bool { return t.Port == 80 || t.Port == 443 }

// Entry returns the allowlist entry that a user would write for t.
func (t Target) Entry() string {
	if t.Web() {
		return t.Host
	}
	return t.String()
}

// ParseTarget reads "host" or "host:port", as found in a URL.
func ParseTarget(authority string, defaultPort int) (Target, error) {
	host, port, err := splitPort(authority)
	if err != nil {
		return Target{}, err
	}
	if port == 0 {
		port = defaultPort
	}
	host, err = Normalize(host)
	return Target{host, port}, err
}

// splitPort returns port 0 if there is none. A bare IPv6 address has none.
func splitPort(s string) (host string, port int, err error) {
	i := strings.LastIndexByte(s, ':')
	if i < 0 || strings.Contains(s[:i], ":") && !strings.HasSuffix(s[:i], "]") {
		return s, 0, nil
	}
	n, err := strconv.ParseUint(s[i+1:], 10, 16)
	if err != nil || n == 0 {
		return "", 0, errors.New("the port must be a number from 1 to 65535")
	}
	return s[:i], int(n), nil
}

const maxName = 253

// Normalize returns the one spelling of a host: a name in lower-case ASCII
// without its final dot, or an IP address without brackets. The result is safe
// in a header and in a shell command. Errors do not quote the input.
func Normalize(host string) (string, error) {
	if len(host) > 4*maxName {
		return "", errors.New("the host name is too long")
	}
	if strings.ContainsAny(host, ":[") {
		if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
			host = host[1 : len(host)-1]
		}
		addr, err := netip.ParseAddr(host)
		if err != nil || !addr.Is6() || addr.Zone() != "" {
			return "", errors.New("it is not a host name or an IP address")
		}
		return addr.String(), nil
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r >= utf8.RuneSelf }) {
		var err error
		valid := utf8.ValidString(host)
		host, err = idna.Lookup.ToASCII(host)
		if err != nil || !valid {
			return "", errors.New("it is not a valid international host name")
		}
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if len(host) > maxName {
		return "", errors.New("the host name is too long")
	}
	last := ""
	for label := range strings.SplitSeq(host, ".") {
		if label == "" || len(label) > 63 || label[0] == '-' {
			return "", errors.New("each part of a host name has 1 to 63 characters and does not begin with a hyphen")
		}
		for _, c := range []byte(label) {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return "", fmt.Errorf("a host name cannot contain %q", c)
			}
		}
		last = label
	}
	// Some resolvers read 127.1, 0x7f000001 and 2130706433 as addresses.
	if numeric(last) {
		if _, err := netip.ParseAddr(host); err != nil {
			return "", errors.New("an IPv4 address is four decimal numbers, as in 192.0.2.1")
		}
	}
	return host, nil
}

func numeric(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// isAddress reports whether a normalized host is an IP address.
func isAddress(host string) bool {
	return strings.Contains(host, ":") || numeric(host[strings.LastIndexByte(host, '.')+1:])
}
