//go:build linux

package network

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"syscall"
)

// glibc fails a look-up for IPv4 with AI_ADDRCONFIG, before it asks any name server,
// unless the machine has an IPv4 address besides 127.0.0.1. A second one on loopback
// is enough, and leads nowhere. Adding it takes CAP_NET_ADMIN, which a sandbox must
// not have, so the host runs [AddAddress] in another container on the same network.

// NeedsAddress reports whether the container lacks such an address. It does so only
// once, so that a host which cannot add one is not asked at every connection.
func (g *Gateway) NeedsAddress() bool {
	if g.askedForAddress.Swap(true) {
		return false
	}
	addrs, err := net.InterfaceAddrs()
	return err == nil && !slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		own, ok := addr.(*net.IPNet)
		return ok && own.IP.To4() != nil && !own.IP.Equal(net.IPv4(127, 0, 0, 1))
	})
}

// AddAddress gives loopback the address 127.0.0.2.
func AddAddress() error {
	const loopbackIndex = 1
	request := struct {
		header    syscall.NlMsghdr
		message   syscall.IfAddrmsg
		attribute syscall.RtAttr
		address   [4]byte
	}{
		syscall.NlMsghdr{Type: syscall.RTM_NEWADDR, Flags: syscall.NLM_F_REQUEST | syscall.NLM_F_ACK | syscall.NLM_F_CREATE | syscall.NLM_F_REPLACE},
		syscall.IfAddrmsg{Family: syscall.AF_INET, Prefixlen: 32, Scope: syscall.RT_SCOPE_HOST, Index: loopbackIndex},
		syscall.RtAttr{Len: syscall.SizeofRtAttr + 4, Type: syscall.IFA_LOCAL},
		[4]byte{127, 0, 0, 2},
	}
	request.header.Len = uint32(binary.Size(request))
	packet, _ := binary.Append(nil, binary.NativeEndian, request)
	fd, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC, syscall.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	if _, err := syscall.Write(fd, packet); err != nil {
		return err
	}
	answer := make([]byte, 256)
	if _, err := syscall.Read(fd, answer); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(answer[syscall.SizeofNlMsghdr:])); code != 0 {
		return fmt.Errorf("cannot add an address to loopback: %w", syscall.Errno(-code))
	}
	return nil
}
