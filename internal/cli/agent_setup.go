package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/agent"
	"github.com/hutch-sandbox/hutch/internal/agent/npm"
	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/host/hostenv"
	"github.com/hutch-sandbox/hutch/internal/project"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

// cacheFile returns the path of a file that hutch agent keeps for this sandbox.
func (l *launch) cacheFile(suffix string) (string, error) {
	m, err := sandbox.Locate(sandbox.ConfigFrom(l.cfg))
	if err != nil {
		return "", err
	}
	dir := filepath.Join(m.Dirs.Cache, "agents")
	return filepath.Join(dir, m.Identity.ID()+suffix), os.MkdirAll(dir, 0o700)
}

// takeTurn waits until no other call is setting an agent up in the sandbox. Two would
// replace each other's rules, or both start an agent where one should attach.
func (l *launch) takeTurn(ctx context.Context) (*flock.Flock, error) {
	file, err := l.cacheFile(".lock")
	if err != nil {
		return nil, err
	}
	l.progress.report(hutch.Progress{Message: "waiting for another hutch agent to set the sandbox up"})
	defer l.progress.stop()
	turn := flock.New(file)
	_, err = turn.TryLockContext(ctx, 100*time.Millisecond)
	return turn, err
}

// jobSession names the session of the agent's job. The name tells a later call whether
// its arguments are the same, which the job's own description is too short for.
func (l *launch) jobSession() string {
	if len(l.run.Args) == 0 {
		return l.agent.Session()
	}
	return fmt.Sprintf("%s %.3x", l.agent.Session(), sha256.Sum256([]byte(strings.Join(l.run.Args, "\x00"))))
}

func npmCache(dirs home.Dirs) string { return filepath.Join(dirs.Cache, "npm") }

func (l *launch) host() (agent.Host, error) {
	dirs, err := home.Find(l.cfg.Home)
	if err != nil {
		return agent.Host{}, err
	}
	env, err := hostenv.Load(cmp.Or(l.cfg.EnvFile, dirs.EnvFile()))
	if err != nil {
		return agent.Host{}, err
	}
	packages, err := npm.NewClient(npmCache(dirs), os.Environ())
	if err != nil {
		return agent.Host{}, err
	}
	packages.Notify = l.say
	packages.Progress = func(message string, done, total int64) {
		l.progress.report(hutch.Progress{Message: message, Done: done, Total: total})
	}
	return agent.Host{Getenv: env.Get, Environ: os.Environ(), Packages: packages, Notify: l.say}, nil
}

// chooseEgress finds the agent's keys, and adds them and its hosts to the user's rules. info
// describes the sandbox if it exists, and running has the other agents' jobs there.
func (l *launch) chooseEgress(host agent.Host, info hutch.Info, running []hutch.JobInfo) (err error) {
	if l.run.Keys, err = l.agent.FindKeys(host.Getenv, l.cfg.Egress.Secrets); err != nil {
		return err
	} else if l.cfg.Network != hutch.NetworkProxy {
		return l.checkUnproxied()
	}
	var registries []string
	if here := cmp.Or(l.cfg.HostDir, "."); hasProject(l.cfg) {
		top, _, _ := project.Find(here) // configure has reported any error
		registries = agent.Registries(top, here)
	} else if l.cfg.MountCWD != nil && *l.cfg.MountCWD {
		registries = agent.Registries(here)
	}
	rules, err := l.agent.Egress(l.cfg.Egress, l.run.Keys, registries)
	if err != nil {
		return err
	}
	if info.Details != nil {
		earlier, unset := agent.Earlier(info.Details, host.Getenv, rules.Secrets)
		if len(unset) > 0 && len(running) > 0 {
			return fmt.Errorf("another agent runs in this sandbox and would lose its key; set %s here too, or start this one with -n NAME",
				strings.Join(unset, " and "))
		}
		keys, _ := earlier.FindKeys(host.Getenv, rules.Secrets) // It has no Package, so it needs no key.
		if rules, err = earlier.Egress(rules, keys, nil); err != nil {
			return err
		}
	}
	// Whoever has an agent on a terminal can answer, even if this one has none.
	rules.Ask = rules.Ask || !l.run.Headless || len(running) > 0
	if rules.Allow == nil {
		rules.Allow = []string{} // Even empty rules replace those of an earlier run.
	}
	l.cfg.Egress = rules
	l.settings = append(l.settings, func(c *hutch.Config) error { c.Egress = rules; return nil })
	return nil
}

// checkUnproxied refuses to run an agent that would have no key. Only the user may hand over the real one.
func (l *launch) checkUnproxied() error {
	if l.agent.Package == "" {
		return nil
	}
	for _, k := range l.run.Keys {
		if _, stated := l.cfg.Env[k.Env]; stated || slices.Contains(l.cfg.ForwardEnv, k.Env) {
			return nil
		}
	}
	return fmt.Errorf("only --network proxy can give %s a stand-in for its key; leave --network out, and allow more with hutch egress allow, "+
		"or let the agent see the real key with -e %s", l.agent.Name, l.run.Keys[0].Env)
}

// mountPrograms has a new container mount the cache of agents' programs, where it can. An engine
// on another machine cannot, and a cache in $HUTCH_HOME is among files that no sandbox may mount.
func (l *launch) mountPrograms(ctx context.Context, existing hutch.Info) error {
	if existing.Container != "" && !l.cfg.Recreate {
		return nil
	}
	m, err := sandbox.Dial(ctx, sandbox.ConfigFrom(l.cfg))
	if err != nil {
		return err
	}
	defer m.Close()
	facts, err := m.Engine.Facts(ctx)
	if err != nil || facts.Remote || filepath.Dir(m.Dirs.Cache) == m.Dirs.Data || strings.Contains(m.Dirs.Cache, ":") {
		return err
	}
	dir, err := npm.PackagesDir(npmCache(m.Dirs))
	l.cfg.Defaults.ReadOnlyDirs = append(slices.Clip(l.cfg.Defaults.ReadOnlyDirs), dir+":"+agent.Mount)
	return err
}
