//go:build linux

package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"
)

// reachWait covers one lost SYN.
const reachWait = 1500 * time.Millisecond

// Unreachable succeeds if none of the addresses in its arguments takes a TCP
// connection. It prints those that do.
func Unreachable() error {
	var targets []netip.AddrPort
	for _, arg := range os.Args[2:] {
		target, err := netip.ParseAddrPort(arg)
		if err != nil {
			return err
		}
		targets = append(targets, target)
	}
	if len(targets) == 0 {
		return errors.New("no address to try")
	}
	results := make(chan error)
	for _, target := range targets {
		go func() {
			conn, err := net.DialTimeout("tcp", target.String(), reachWait)
			if err == nil {
				conn.Close()
				fmt.Println("reached", target)
			}
			results <- err
		}()
	}
	var verdict error
	for range targets {
		if <-results == nil {
			verdict = errors.New("the network is open")
		}
	}
	return verdict
}
