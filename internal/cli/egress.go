package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
	"github.com/hutch-sandbox/hutch/internal/sandbox/spec"
)

func (a *app) egressCommand() *cobra.Command {
	cmd := group(&cobra.Command{
		Use:   "egress",
		Short: "Manage what sandboxes with --network proxy can reach",
		Long: `A sandbox with --network proxy reaches only the hosts that you allow. API keys
stay on the host, and the sandbox holds stand-ins for them.`,
		Example: `  hutch egress setup
  hutch egress allow @pypi
  hutch exec --network proxy 'pip install openai'
  hutch egress status`,
	})
	cmd.AddCommand(a.setupCommand(), a.statusCommand(), a.allowCommand(), a.denyCommand(), a.pendingCommand(), a.askCommand(),
		a.logCommand(), a.rotateCommand())
	return cmd
}

const usageScope = "only for the sandbox with this `NAME` (default: all)"

// egressState is the egress directory, and the part of it that a command means.
type egressState struct {
	cfg     hutch.Config
	dir     string
	envFile string
	sandbox *egress.Sandbox // nil for all
}

func (a *app) egressState(name string) (*egressState, error) {
	cfg, err := a.locate(name)
	if err != nil {
		return nil, err
	}
	dirs, err := home.Find("")
	s := &egressState{cfg: cfg, dir: dirs.Egress(), envFile: cmp.Or(cfg.EnvFile, dirs.EnvFile())}
	if name != "" {
		id := spec.Identity{Home: dirs.Data, Profile: cfg.Profile, SharedKey: cfg.SharedKey, Name: cfg.Name}
		s.sandbox = &egress.Sandbox{ID: id.ID(), Name: cfg.Name}
	}
	return s, err
}

// seeded reports whether the CA and the tokens come from a variable, and not
// from files.
func seeded(env *hostenv.Env) bool { return strings.TrimSpace(env.Get(egress.SeedVariable)) != "" }

func (s *egressState) scope() string {
	if s.sandbox == nil {
		return "all sandboxes"
	}
	return "the sandbox " + s.sandbox.Name
}

func (a *app) setupCommand() *cobra.Command {
	var remove bool
	cmd := &cobra.Command{
		Use:   "setup [flags] [VARIABLE...]",
		Short: "Find your API keys, so that sandboxes can use them unseen",
		Long: `Look for known providers' keys in the environment and the .env file, or only for
the VARIABLEs given, and save their names. Sandboxes with --network proxy then
get stand-ins for them. No key is stored or shown, and it is safe to run again.`,
		Example: `  hutch egress setup
  hutch egress setup -n web OPENAI_API_KEY
  hutch egress setup --remove GITHUB_TOKEN`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, names []string) error {
			s, err := a.egressState(a.name)
			if err != nil {
				return err
			} else if remove {
				return s.dropSecrets(names)
			}
			return a.setUp(s, names)
		},
	}
	a.nameFlag(cmd, usageScope)
	cmd.Flags().BoolVar(&remove, "remove", false, "stop offering the VARIABLEs")
	return cmd
}

func (s *egressState) dropSecrets(names []string) error {
	if len(names) == 0 {
		return errors.New("name the variables to remove, as in hutch egress setup --remove GITHUB_TOKEN")
	}
	removed, err := egress.DropSecrets(s.dir, s.sandbox, names...)
	if err != nil {
		return err
	} else if len(removed) == 0 {
		return fmt.Errorf("none of those is saved for %s; hutch egress allow lists what is", s.scope())
	}
	return printLine("removed %s for %s", strings.Join(removed, ", "), s.scope())
}

func (a *app) setUp(s *egressState, names []string) error {
	env, err := hostenv.Load(s.envFile)
	if err != nil {
		return err
	}
	if !seeded(env) {
		if err := egress.EnsureCA(s.dir); err != nil {
			return err
		}
	}
	found, unsupported := egress.Discover(env.Get)
	everything := len(names) == 0
	if everything {
		names = found
		for _, name := range unsupported {
			a.say(name + " is left out, because it signs requests and so cannot be swapped")
		}
	}
	added, err := egress.SaveSecrets(s.dir, s.sandbox, names...)
	if err != nil {
		return err
	}
	saved, err := egress.LoadSaved(s.dir, s.sandbox)
	if err != nil {
		return err
	}
	t := table{{"VARIABLE", "STATE", "HOSTS"}}
	for _, p := range egress.Providers() {
		state := "saved before"
		switch hasValue := slices.Contains(found, p.Env); {
		case !slices.Contains(saved.Secrets, p.Env):
			continue
		case !hasValue && everything:
			if _, err := egress.DropSecrets(s.dir, s.sandbox, p.Env); err != nil {
				return err
			}
			state = "removed, as it has no value"
		case !hasValue:
			state = "saved, with no value yet"
		case slices.Contains(added, p.Env):
			state = "saved"
		}
		t.add(p.Env, state, strings.Join(p.Hosts, ", "))
	}
	if len(t) == 1 {
		a.say("found no known provider's key; export one such as OPENAI_API_KEY, or put it in " + s.envFile + ", and run this again")
		return nil
	}
	err = t.print()
	a.say("this applies to " + s.scope() + ", with --network proxy; hutch egress status checks it")
	return err
}

func (a *app) rotateCommand() *cobra.Command {
	var ca bool
	cmd := &cobra.Command{
		Use:   "rotate [flags]",
		Short: "Replace the stand-in tokens, or the CA",
		Long: `Give sandboxes new stand-in tokens. The old ones stop working at once, so jobs
that hold them must be started again. With --ca, replace hutch's CA instead;
each sandbox trusts the new one from its next command.`,
		Example: `  hutch egress rotate -n web
  hutch egress rotate --ca`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			s, err := a.egressState(a.name)
			if err != nil {
				return err
			}
			switch env, err := hostenv.Load(s.envFile); {
			case err != nil:
				return err
			case seeded(env):
				return errors.New("the CA and the tokens come from " + egress.SeedVariable + "; change that variable to rotate them")
			case ca && s.sandbox != nil:
				return errors.New("all sandboxes share the CA; leave out -n")
			case ca:
				if err := egress.ReplaceCA(s.dir); err != nil {
					return err
				}
				return printLine("made a new CA in %s", egress.CAPath(s.dir))
			}
			n, err := egress.Rotate(s.dir, s.sandbox)
			if err != nil {
				return err
			} else if n == 0 && s.sandbox != nil {
				return fmt.Errorf("the sandbox %q has no tokens, so nothing was rotated; hutch ls lists sandboxes and their networks", a.name)
			}
			return printLine("sandboxes with new tokens: %d", n)
		},
	}
	a.nameFlag(cmd, usageScope)
	cmd.Flags().BoolVar(&ca, "ca", false, "replace the CA, and not the tokens")
	return cmd
}
