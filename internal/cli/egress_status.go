package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [flags]",
		Short: "Check the proxy and the keys, from inside a sandbox",
		Long: `Check from inside a sandbox that it has only loopback, that the proxy answers and
refuses, that hutch's CA is trusted, and that the variables hold stand-ins.
Nothing is sent to any real host. Without -n and a default sandbox, a throwaway
is checked. The exit status is 125 if a check fails.`,
		Example:           "  hutch egress status -n web",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.holding = true
			var checks checklist
			if err := a.examineEgress(cmd.Context(), &checks); err != nil {
				return err
			}
			checks.warn("settings", a.takeHeld()...)
			return a.printChecks(cmd.Context(), checks)
		},
	}
	a.nameFlag(cmd, "")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) examineEgress(ctx context.Context, checks *checklist) error {
	name := a.sandboxName()
	cfg, info, err := a.existing(ctx, name)
	if errors.Is(err, hutch.ErrNotFound) && a.name == "" {
		name = ""
		cfg, err = a.configure("")
		cfg.Network = hutch.NetworkProxy
	} else if err == nil && info.Network != hutch.NetworkProxy {
		checks.fail("sandbox", fmt.Errorf("the network of %q is %s, so the egress rules do not apply", name, info.Network),
			"run hutch exec on it with --network proxy --recreate")
		return nil
	}
	if err != nil {
		return err
	}
	s, err := a.egressState(name)
	if err != nil {
		return err
	}
	err = a.within(ctx, cfg, func(box *hutch.Sandbox) error {
		checks.pass("sandbox", cmp.Or(cell(name), "a throwaway, as there is no default sandbox"))
		return s.examine(ctx, checks, box)
	})
	if err != nil {
		checks.fail("sandbox", err, "mend that, and run hutch egress status again")
	}
	return nil
}

func (s *egressState) examine(ctx context.Context, checks *checklist, box *hutch.Sandbox) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	info, err := box.Inspect(ctx)
	if err != nil {
		return err
	}
	rules, err := s.rules(*info.Details)
	if err != nil {
		return err
	}
	hosts, secrets := entriesOf(rules, "host"), entriesOf(rules, "secret")
	inside, err := readVariables(ctx, box)
	if err != nil {
		return err
	}
	host, err := hostenv.Load(s.envFile)
	if err != nil {
		return err
	}
	const restart = "undo any change to that variable in the default session, or pass --recreate to hutch exec"
	checks.record("network", "only loopback", onlyLoopback(ctx, box), "disconnect the container from that network, or pass --recreate to hutch exec")
	checks.record("proxy", "it answers, and refuses a host that is not allowed", proxyRefuses(ctx, box, inside["HTTPS_PROXY"]), restart)
	if !seeded(host) {
		checks.record("ca", "$SSL_CERT_FILE has hutch's CA", trustsCA(ctx, box, inside["SSL_CERT_FILE"], egress.CAPath(s.dir)), restart)
	}
	checks.pass("allowlist", cmp.Or(strings.Join(hosts, ", "), "empty; hutch egress allow adds hosts"))
	if denied := entriesOf(rules, "deny"); denied != nil {
		checks.pass("denied", strings.Join(denied, ", "))
	}
	if len(secrets) == 0 {
		checks.pass("secrets", "none; hutch egress setup finds keys")
	}
	for _, name := range secrets {
		checkSecret(checks, name, host, inside)
	}
	return nil
}

// readVariables returns what the default session exports.
func readVariables(ctx context.Context, box *hutch.Sandbox) (map[string]string, error) {
	res, err := box.Exec(ctx, hutch.Command{Argv: []string{"cat", "/proc/self/environ"}, Dir: "/"})
	if err != nil {
		return nil, err
	} else if res.ExitCode != 0 {
		return nil, fmt.Errorf("cannot read the sandbox's variables: %.200s", res.Stderr)
	}
	vars := map[string]string{}
	for entry := range strings.SplitSeq(res.Stdout, "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		vars[name] = value
	}
	return vars, nil
}

// onlyLoopback goes by routes, because some kernels put idle tunnel devices in
// every container.
func onlyLoopback(ctx context.Context, box *hutch.Sandbox) error {
	for file, column := range map[string]int{"/proc/net/route": 0, "/proc/net/ipv6_route": 9} {
		routes, err := box.ReadFile(ctx, file)
		if err != nil && (column == 0 || !errors.Is(err, os.ErrNotExist)) {
			return err
		}
		for line := range strings.Lines(string(routes)) {
			if fields := strings.Fields(line); len(fields) > column && fields[column] != "lo" && fields[column] != "Iface" {
				return fmt.Errorf("the sandbox has a route through %.40q", fields[column])
			}
		}
	}
	return nil
}

// proxyRefuses asks for a name that cannot exist, on a port that "*" does not
// cover, so that not even a look-up leaves the host.
func proxyRefuses(ctx context.Context, box *hutch.Sandbox, proxy string) error {
	u, err := url.Parse(proxy)
	if err != nil || u.Hostname() != "127.0.0.1" {
		return errors.New("$HTTPS_PROXY does not name hutch's proxy")
	}
	port, _ := strconv.Atoi(u.Port())
	conn, err := box.Dial(ctx, port)
	if err != nil {
		return fmt.Errorf("the proxy in $HTTPS_PROXY does not answer: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	io.WriteString(conn, "HEAD http://egress-status.invalid:9/ HTTP/1.1\r\nHost: egress-status.invalid:9\r\n\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 64<<10)), nil)
	if err != nil {
		return fmt.Errorf("the proxy in $HTTPS_PROXY does not answer: %w", err)
	} else if resp.StatusCode != http.StatusForbidden || resp.Header.Get(egress.RefusalHeader) == "" {
		return fmt.Errorf("the proxy in $HTTPS_PROXY answered %d, and not with hutch's refusal", resp.StatusCode)
	}
	return nil
}

func trustsCA(ctx context.Context, box *hutch.Sandbox, bundlePath, caPath string) error {
	ca, err := os.ReadFile(caPath)
	if err != nil {
		return err
	}
	bundle, err := box.ReadFile(ctx, bundlePath)
	if err != nil {
		return fmt.Errorf("$SSL_CERT_FILE cannot be read: %w", err)
	} else if !strings.Contains(string(bundle), strings.TrimSpace(string(ca))) {
		return errors.New("$SSL_CERT_FILE lacks hutch's CA")
	}
	return nil
}

// checkSecret compares on the host, so that the key never enters the sandbox.
func checkSecret(checks *checklist, name string, host *hostenv.Env, inside map[string]string) {
	names := []string{name}
	for _, p := range egress.Providers() {
		if slices.Contains(p.Variables(), name) {
			names = p.Variables()
		}
	}
	hasValue := false
	for _, alias := range names {
		key := strings.TrimSpace(host.Get(alias))
		hasValue = hasValue || key != ""
		for _, value := range inside {
			if key != "" && value == key || len(key) >= 8 && strings.Contains(value, key) {
				checks.fail("secrets", fmt.Errorf("the real key of %s is in one of the sandbox's variables", name), "revoke the key, since the agent could read it")
				return
			}
		}
	}
	if !hasValue && !egress.IsStandIn(inside[name]) { // A key from a command has a stand-in and no variable.
		checks.warn("secrets", name+" has no value on the host")
	} else if !egress.IsStandIn(inside[name]) {
		checks.fail("secrets", fmt.Errorf("$%s holds no stand-in", name), "remove it from env and forward_env")
	} else {
		checks.pass("secrets", "$"+name+" holds a stand-in")
	}
}
