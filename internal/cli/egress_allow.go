package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/egress/policy"
)

// A ruleList is the allowlist or the deny list.
type ruleList struct {
	command, verb string
	add, remove   func(dir string, sandbox *egress.Sandbox, entries ...string) ([]string, error)
}

func (a *app) allowCommand() *cobra.Command {
	return a.editCommand(ruleList{"allow", "allowed", egress.Allow, egress.Disallow}, &cobra.Command{
		Use:   "allow [flags] [RULE...]",
		Short: "Add to the allowlist, remove from it, or list it",
		Long: `Allow hosts for sandboxes with --network proxy. Those that are running follow at
once, and waiting requests go on. A host without a port means 80 and 443, and @
names a preset. Methods before a host and a path after it narrow a rule. With no
RULE, list the rules and the secrets, whose hosts are allowed too.`,
		Example: `  hutch egress allow example.com '*.example.org' @npm:read
  hutch egress allow -n web db.example.com:5432
  hutch egress allow -n web 'GET HEAD api.github.com/repos/acme/**'
  hutch egress allow --remove example.com
  hutch egress allow`,
	})
}

func (a *app) denyCommand() *cobra.Command {
	return a.editCommand(ruleList{"deny", "denied", egress.Deny, egress.Undeny}, &cobra.Command{
		Use:   "deny [flags] [RULE...]",
		Short: "Refuse hosts or requests, whatever allows them",
		Long: `Deny rules are written as for allow, and win over it. A host without a port means
every port. Running sandboxes follow at once, and are not asked about it again.
With no RULE, list the rules.`,
		Example: `  hutch egress deny gist.github.com
  hutch egress deny -n web 'DELETE api.github.com'
  hutch egress deny --remove gist.github.com`,
	})
}

// editCommand completes the command that edits a list.
func (a *app) editCommand(list ruleList, cmd *cobra.Command) *cobra.Command {
	var remove bool
	cmd.ValidArgsFunction = completePresets
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries := joinMethods(args)
		s, err := a.egressState(a.name)
		switch {
		case err != nil:
			return err
		case remove && len(entries) == 0:
			return errors.New("name the entries to remove; hutch egress " + list.command + " lists them")
		case remove:
			list.verb, err = "removed", s.removeRules(list, entries)
		case len(entries) > 0:
			err = a.addRules(cmd.Context(), s, list, entries)
		}
		if err != nil {
			return err
		} else if len(entries) == 0 || a.json {
			return a.listRules(cmd.Context(), s)
		}
		for _, entry := range entries {
			if err := printLine("%s %s for %s", list.verb, entry, s.scope()); err != nil {
				return err
			}
		}
		return nil
	}
	a.nameFlag(cmd, usageScope)
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the entries")
	a.jsonFlag(cmd)
	return cmd
}

// joinMethods mends a rule that was typed without quotes, which would otherwise
// lose its methods.
func joinMethods(args []string) []string {
	if slices.ContainsFunc(args, policy.IsMethod) {
		return policy.Split(strings.Join(args, " "))
	}
	return args
}

func (a *app) addRules(ctx context.Context, s *egressState, list ruleList, entries []string) error {
	if _, err := list.add(s.dir, s.sandbox, entries...); err != nil {
		return err
	}
	own := hutch.Details{Deny: s.cfg.Egress.Deny}
	if s.sandbox != nil {
		info, err := hutch.Inspect(ctx, s.cfg)
		switch {
		case errors.Is(err, hutch.ErrNotFound):
			a.say(fmt.Sprintf("there is no sandbox %q yet; this applies once there is", a.name))
		case err != nil:
		case info.Network != hutch.NetworkProxy:
			a.say(fmt.Sprintf("the network of %q is %s; this applies once it is proxy", a.name, info.Network))
		default:
			own = *info.Details
		}
	}
	rules, err := s.rules(own)
	if err == nil && list.command == "allow" {
		a.warnOfDenials(entries, entriesOf(rules, "deny"))
	}
	return nil
}

// warnOfDenials tells of newly allowed entries that a deny rule makes void.
func (a *app) warnOfDenials(entries, denials []string) {
	allowed, _ := policy.Parse(entries...)
	denied, _ := policy.Parse(denials...)
	p := policy.New(nil, denied)
	for _, rule := range allowed {
		d := p.Connect(policy.Target{Host: rule.Host, Port: cmp.Or(rule.Port, 443)})
		if d.Verdict == policy.Denied || slices.Contains(denials, rule.String()) {
			a.say(rule.String() + " is still refused, because a deny rule wins; hutch egress deny lists those, and --remove removes one")
		}
	}
}

// removeRules fails for an entry that was not saved, which may still be in force.
func (s *egressState) removeRules(list ruleList, entries []string) (missing error) {
	for _, entry := range entries {
		removed, err := list.remove(s.dir, s.sandbox, entry)
		if err == nil && len(removed) == 0 {
			err = fmt.Errorf("%s is not saved for %s; hutch egress %s [-n NAME] lists where each entry comes from", entry, s.scope(), list.command)
		}
		missing = errors.Join(missing, err)
	}
	return missing
}

// A rule is an allowlist entry, a deny rule or a secret.
type rule struct {
	Kind   string `json:"kind"` // "host", "deny" or "secret"
	Entry  string `json:"entry"`
	Source string `json:"source"` // "settings", "all" or "sandbox"
}

// rules lists the saved rules that apply, after those of the settings.
func (s *egressState) rules(own hutch.Details) ([]rule, error) {
	rules := []rule{}
	add := func(source string, saved egress.Saved) {
		for _, entry := range saved.Allow {
			rules = append(rules, rule{"host", entry, source})
		}
		for _, entry := range saved.Deny {
			rules = append(rules, rule{"deny", entry, source})
		}
		for _, name := range saved.Secrets {
			rules = append(rules, rule{"secret", name, source})
		}
	}
	add("settings", egress.Saved{Allow: own.Allow, Deny: own.Deny, Secrets: own.Secrets})
	saved, err := egress.LoadSaved(s.dir, nil)
	if add("all", saved); err == nil && s.sandbox != nil {
		saved, err = egress.LoadSaved(s.dir, s.sandbox)
		add("sandbox", saved)
	}
	return rules, err
}

// entriesOf returns the entries of one kind, once each.
func entriesOf(rules []rule, kind string) (entries []string) {
	for _, r := range rules {
		if r.Kind == kind && !slices.Contains(entries, r.Entry) {
			entries = append(entries, r.Entry)
		}
	}
	return entries
}

// rulesInForce adds the saved rules to a proxy sandbox's own, for people to read.
func (a *app) rulesInForce(info hutch.Info) (hutch.Info, error) {
	if info.Network != hutch.NetworkProxy {
		return info, nil
	}
	s, err := a.egressState(info.Name)
	if err != nil {
		return info, err
	}
	rules, err := s.rules(*info.Details)
	info.Details = new(*info.Details)
	info.Allow, info.Deny, info.Secrets = entriesOf(rules, "host"), entriesOf(rules, "deny"), entriesOf(rules, "secret")
	return info, err
}

func (a *app) listRules(ctx context.Context, s *egressState) error {
	own := hutch.Details{Allow: s.cfg.Egress.Allow, Deny: s.cfg.Egress.Deny}
	for _, secret := range s.cfg.Egress.Secrets {
		own.Secrets = append(own.Secrets, secret.Env)
	}
	if s.sandbox != nil {
		if info, err := hutch.Inspect(ctx, s.cfg); err == nil {
			own = *info.Details
		}
	}
	rules, err := s.rules(own)
	if err != nil {
		return err
	} else if a.json {
		return printJSON(rules)
	}
	from := map[string]string{"settings": "the settings", "all": "saved for all sandboxes", "sandbox": "saved for " + s.scope()}
	t := table{{"ENTRY", "KIND", "FROM"}}
	for _, r := range rules {
		t.add(r.Entry, r.Kind, from[r.Source])
	}
	return t.print()
}
