// Package runflags reads the commonly used flags of docker run into a
// container's spec, and says what in a spec weakens its isolation.
package runflags

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// Host is what flags can refer to on the user's machine.
type Host struct {
	Home      string // what ~ stands for
	Dir       string // where relative paths start
	LookupEnv func(string) (string, bool)
}

// Apply lays docker run flags over a spec, which it leaves as it was on an
// error. A flag replaces a single value and adds to a list; a mount replaces
// the one at its target. Errors never quote a variable's value.
func Apply(spec *engine.Spec, args []string, host Host) error {
	if len(args) == 0 {
		return nil
	}
	p := &parser{spec: clone(*spec), host: host, flags: pflag.NewFlagSet("", pflag.ContinueOnError)}
	if err := p.parse(args); err != nil {
		return fmt.Errorf("extra_args: %w", err)
	}
	*spec = p.spec
	return nil
}

type parser struct {
	spec  engine.Spec
	host  Host
	flags *pflag.FlagSet

	fileEnv, env []string // -e beats --env-file, whichever comes first
	added        []string // the capabilities of --cap-add
	network      string
}

func (p *parser) parse(args []string) error {
	p.flags.SetOutput(io.Discard)
	p.flags.SetInterspersed(false)
	p.define()

	// Values are set here, not by pflag, whose errors would quote them.
	var failed error
	last := ""
	err := p.flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		last = flag.Name
		if strings.Contains(value, "\x00") {
			failed = fmt.Errorf("--%s: the value holds a NUL; remove it", flag.Name)
		} else if err := flag.Value.Set(value); err != nil {
			failed = fmt.Errorf("--%s: %w", flag.Name, err)
		}
		return failed
	})
	switch {
	case failed != nil:
		return failed
	case err != nil:
		return syntaxError(err)
	case p.flags.NArg() > 0 && last == "env":
		return errors.New("a word that is not a flag follows --env; write NAME=VALUE as one item")
	case p.flags.NArg() > 0:
		return fmt.Errorf("%s is not a flag; the image is the setting \"image\", and the command is given when it is run", quoteName(p.flags.Arg(0)))
	case p.flags.ArgsLenAtDash() >= 0:
		return errors.New(`"--" is not a flag; leave it out`)
	}
	p.spec.Env = slices.Concat(p.spec.Env, p.fileEnv, p.env)
	return p.checkMemory()
}

func (p *parser) checkMemory() error {
	switch swap, memory := p.spec.MemorySwap, p.spec.Limits.Memory; {
	case swap > 0 && memory == 0:
		return errors.New("--memory-swap needs a memory limit; set memory as well")
	case swap > 0 && swap < memory:
		return errors.New("--memory-swap counts memory and swap together; make it at least the memory limit")
	}
	return nil
}

func syntaxError(err error) error {
	if e, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return fmt.Errorf("--%s needs a value", e.GetFlag().Name)
	}
	e, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return errors.New("an item is not a well-formed flag; write --name=value, or the name and the value as two items")
	}
	name := "--" + e.GetSpecifiedName()
	if e.GetSpecifiedShortnames() != "" {
		name = name[1:]
	}
	if strings.ContainsAny(name, " \t") {
		return fmt.Errorf("%s and its value are in one item; make them two, or join them with =", quoteName(name))
	}
	return fmt.Errorf("hutch does not take the flag %s; docs/engines.md lists those it does", quoteName(name))
}

// quoteName quotes a word only as far as where a value could begin.
func quoteName(word string) string {
	if i := strings.IndexAny(word, "= \t"); i >= 0 {
		word = word[:i]
	}
	return fmt.Sprintf("%.64q", word)
}

// clone copies the lists and maps that flags change.
func clone(s engine.Spec) engine.Spec {
	s.Labels, s.Sysctls = maps.Clone(s.Labels), maps.Clone(s.Sysctls)
	for _, list := range []*[]string{&s.CapAdd, &s.CapDrop, &s.SecurityOpt, &s.DNS, &s.DNSSearch, &s.DNSOptions, &s.ExtraHosts, &s.GroupAdd} {
		*list = slices.Clone(*list)
	}
	s.Mounts, s.Ports, s.Ulimits = slices.Clone(s.Mounts), slices.Clone(s.Ports), slices.Clone(s.Ulimits)
	s.Devices, s.GPUs = slices.Clone(s.Devices), slices.Clone(s.GPUs)
	return s
}
