//go:build linux

package network

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// Dial carries a host's connection to a port in the container.
func Dial(s *wire.Stream, port int) error {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		// A server told to listen on "localhost" may have picked IPv6.
		if conn, _ = net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv6loopback, Port: port}); conn == nil {
			return fmt.Errorf("nothing in the sandbox accepts connections on port %d (%w); start the server first", port, errors.Unwrap(err))
		}
	}
	s.SendMessage(wire.Reply{})
	s.Pipe().Splice(conn)
	return nil
}

// AcceptAll serves each connection in a goroutine, until the listener is closed.
func AcceptAll[C net.Conn](accept func() (C, error), serve func(C)) {
	for {
		conn, err := accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors or memory
			continue
		}
		go serve(conn)
	}
}

// PeerSocket names the other end of a loopback connection as /proc/PID/fd does.
func PeerSocket(conn *net.TCPConn) string {
	port := func(addr net.Addr) string { return fmt.Sprintf(":%04X", addr.(*net.TCPAddr).Port) }
	theirs, ours := port(conn.RemoteAddr()), port(conn.LocalAddr())
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		file, err := os.Open(table)
		if err != nil {
			continue
		}
		defer file.Close()
		for lines := bufio.NewScanner(file); lines.Scan(); {
			const local, remote, inode = 1, 2, 9
			f := strings.Fields(lines.Text())
			if len(f) > inode && strings.HasSuffix(f[local], theirs) && strings.HasSuffix(f[remote], ours) && f[inode] != "0" {
				return "socket:[" + f[inode] + "]"
			}
		}
	}
	return ""
}
