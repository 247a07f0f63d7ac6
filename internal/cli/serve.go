package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hutch-sandbox/hutch/internal/config"
	"github.com/hutch-sandbox/hutch/internal/host/escape"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/serve"
)

const defaultListen = "127.0.0.1:8780"

func (a *app) serveCommand() *cobra.Command {
	var (
		flags   config.Serve
		verbose bool
	)
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Serve sandboxes over HTTP, to the E2B SDKs and to MCP clients",
		Long: `Serve sandboxes to programs that use the E2B SDKs, and to MCP clients at /mcp.
It prints the variables that point an SDK at it, and logs to stderr.

Clients need the key: HUTCH_API_KEY, or else one that is made at the first start.
The flags and the config file set the template "base". Other templates and the
limits are under "serve" in the config file.`,
		Example: `  hutch serve
  hutch serve --image node:22 --memory 2g --network none
  hutch serve --listen :8780 --tls-cert cert.pem --tls-key key.pem`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.configure("")
			if err != nil {
				return err
			}
			opts := serve.Options{Serve: a.loaded.Serve, Config: cfg, Version: version(), Log: serveLog(verbose)}
			certificate, err := loadCertificate(cmp.Or(flags.TLSCert, opts.TLSCert), cmp.Or(flags.TLSKey, opts.TLSKey))
			if err != nil {
				return err
			}
			var keyInShell string
			if opts.Key, keyInShell, err = serveKey(); err != nil {
				return err
			}
			l, err := serveListener(cmp.Or(flags.Listen, opts.Listen, defaultListen))
			if err != nil {
				return err
			}
			defer l.Close()
			server, err := serve.New(cmd.Context(), opts)
			if err != nil {
				return err
			}
			addr := *l.Addr().(*net.TCPAddr)
			if !addr.IP.IsLoopback() && certificate == nil {
				opts.Log.Warn("other machines can connect, and without TLS the key crosses the network in the clear; pass --tls-cert and --tls-key, or put a proxy with TLS in front")
			}
			if warning := keyWarning(opts.Key); warning != "" {
				opts.Log.Warn(warning)
			}
			opts.Log.Info("listening", "address", addr.String(), "tls", certificate != nil, "version", opts.Version)
			if addr.IP.IsUnspecified() {
				addr.IP = net.IPv4(127, 0, 0, 1)
			}
			url := "http://" + addr.String()
			if certificate != nil {
				url = "https://" + addr.String()
			}
			fmt.Printf("export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%[1]s\nexport E2B_API_KEY=%s\n", url, keyInShell)
			if err := server.Serve(cmd.Context(), l, certificate); err != nil {
				opts.Log.Error("stopped", "error", err)
				return statusFailure
			}
			opts.Log.Info("stopped")
			return nil
		},
	}
	cmd.Flags().Var(text{&flags.Listen}, "listen", "listen on this `ADDRESS` (default "+defaultListen+")")
	cmd.Flags().Var(text{&flags.TLSCert}, "tls-cert", "speak TLS, with the certificate in this PEM `FILE`")
	cmd.Flags().Var(text{&flags.TLSKey}, "tls-key", "the PEM `FILE` of the certificate's key")
	cmd.Flags().BoolVar(&verbose, "verbose", false, "log every request")
	a.settingsFlags(cmd, false)
	return cmd
}

// serveLog is JSON, unless a person is reading.
func serveLog(verbose bool) *slog.Logger {
	opts := &slog.HandlerOptions{}
	if verbose {
		opts.Level = slog.LevelDebug
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		return slog.New(slog.NewTextHandler(os.Stderr, opts))
	}
	return slog.New(slog.NewJSONHandler(escape.JSONWriter(os.Stderr), opts))
}

func loadCertificate(certFile, keyFile string) (*tls.Certificate, error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	} else if certFile == "" || keyFile == "" {
		return nil, errors.New("TLS takes a certificate and its key; give both --tls-cert and --tls-key")
	}
	cert, certErr := home.ReadText(certFile)
	key, keyErr := home.ReadText(keyFile)
	certificate, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err := cmp.Or(certErr, keyErr, err); err != nil {
		return nil, fmt.Errorf("cannot load the certificate: %w; give PEM files to --tls-cert and --tls-key", err)
	}
	return &certificate, nil
}

// serveListener takes a port alone to be on loopback.
func serveListener(address string) (net.Listener, error) {
	if strings.Trim(address, "0123456789") == "" {
		address = "127.0.0.1:" + address
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen a free address, such as %s", err, "127.0.0.1:8781")
	}
	return l, nil
}
