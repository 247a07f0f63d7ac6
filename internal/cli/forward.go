package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
)

func (a *app) forwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward [flags] [LOCAL:]PORT...",
		Short: "Reach a sandbox's ports from this machine",
		Long: `Listen on 127.0.0.1 until Ctrl-C, and pass connections to ports in the sandbox,
whatever its network setting. A LOCAL of 0 takes any free port. Each address is
printed once it is ready.`,
		Example: `  hutch forward 3000
  hutch forward -n web 8080:80 0:5432`,
		Args:              takes(1, many),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.forward(cmd.Context(), args) },
	}
	a.nameFlag(cmd, "")
	return cmd
}

func parsePorts(arg string) (local, remote int, err error) {
	from, to, both := strings.Cut(arg, ":")
	if !both {
		to = from
	}
	l, localErr := strconv.ParseUint(from, 10, 16)
	r, remoteErr := strconv.ParseUint(to, 10, 16)
	if localErr != nil || remoteErr != nil || r == 0 {
		return 0, 0, fmt.Errorf("%.40q is not PORT or LOCAL:PORT; write numbers up to 65535, as in 3000 or 8080:80", arg)
	}
	return int(l), int(r), nil
}

func (a *app) forward(ctx context.Context, args []string) error {
	listeners, ports := make([]net.Listener, len(args)), make([]int, len(args))
	for i, arg := range args {
		local, remote, err := parsePorts(arg)
		if err != nil {
			return err
		}
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", local))
		if err != nil {
			return fmt.Errorf("%w; choose another local port, or let hutch choose with 0:%d", err, remote)
		}
		defer l.Close()
		listeners[i], ports[i] = l, remote
	}
	return a.withExisting(ctx, func(box *hutch.Sandbox) error {
		for i, l := range listeners {
			if err := printLine("%s -> %d", l.Addr().String(), ports[i]); err != nil {
				return err
			}
			go a.accept(ctx, l, box, ports[i])
		}
		<-ctx.Done()
		return ctx.Err()
	})
}

func (a *app) accept(ctx context.Context, l net.Listener, box *hutch.Sandbox, port int) {
	for {
		client, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, for now
			a.say(err.Error())
			time.Sleep(time.Second)
			continue
		}
		go func() {
			defer client.Close()
			server, err := box.Dial(ctx, port)
			a.notify(box.Notices()...)
			if errors.Is(err, syscall.ECONNREFUSED) {
				a.say(fmt.Sprintf("nothing listens on port %d in the sandbox; start the server with hutch exec --detach", port))
			} else if err == nil {
				relay(client, server)
			} else if ctx.Err() == nil {
				a.say(err.Error())
			}
		}()
	}
}

// relay copies both ways until both have ended, and passes on each half's end.
// A failure resets the client, so that it is not taken for a complete reply.
func relay(client, server net.Conn) {
	defer server.Close()
	closeWrite := func(c net.Conn) { c.(interface{ CloseWrite() error }).CloseWrite() }
	var sending sync.WaitGroup
	sending.Go(func() {
		// A server that has stopped reading may still have a reply on its way.
		_, err := io.Copy(server, client)
		if closeWrite(server); errors.Is(err, syscall.ECONNRESET) {
			server.Close()
		}
	})
	if _, err := io.Copy(client, server); err != nil {
		client.(*net.TCPConn).SetLinger(0)
		client.Close()
		return
	}
	closeWrite(client)
	sending.Wait()
}
