package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	defaultTTL = 5 * time.Minute
	// commandTimeout leaves a person time to unlock a keychain.
	commandTimeout = 30 * time.Second
	// commandPause is the least time between runs that have brought no new key, so
	// that a sandbox cannot keep the host running the command.
	commandPause = 5 * time.Second
)

// A keyCommand is a program on the host that prints a key.
type keyCommand struct {
	Path string // of the program, as the caller's PATH has it
	Args []string
	TTL  time.Duration
}

// checkCommand refuses a relative path, which could lead into a directory that a sandbox writes.
func (s Secret) checkCommand() error {
	switch {
	case len(s.Command) == 0 && s.TTL != 0:
		return fmt.Errorf("%s has a ttl but no command; add the command, or remove the ttl", s.Env)
	case len(s.Command) == 0:
		return nil
	case s.TTL < 0:
		return fmt.Errorf("the ttl of %s must be a length of time, such as 10m", s.Env)
	case s.Command[0] == "" || !filepath.IsAbs(s.Command[0]) && strings.ContainsAny(s.Command[0], "/ "):
		return fmt.Errorf("the command of %s must be a list that starts with a program's name or absolute path, "+
			"as in [gh, auth, token]; no shell reads it", s.Env)
	}
	return nil
}

func (s Secret) findCommand() (*keyCommand, error) {
	path, err := exec.LookPath(s.Command[0])
	if err != nil {
		return nil, fmt.Errorf("the program %s, which gives the key of %s, cannot be run on the host; install it, or give its absolute path",
			s.Command[0], s.Env)
	}
	return &keyCommand{path, slices.Clone(s.Command[1:]), cmp.Or(s.TTL, defaultTTL)}, nil
}

// run returns the key. Its errors quote no argument and no output, since either may be secret.
func (c *keyCommand) run(ctx context.Context, env []string, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var out cappedBuffer
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	// The caller's directory may be a project that the sandbox writes, and programs read settings there.
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.WaitDelay = string(os.PathSeparator), env, &out, time.Second
	detach(cmd)
	err := cmd.Run()
	value := strings.TrimSpace(strings.TrimPrefix(out.kept.String(), "\ufeff"))
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return "", fmt.Errorf("did not finish in %v", timeout)
	case exited:
		return "", fmt.Errorf("failed (%s)", exit.ProcessState)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay): // It may leave an agent running, with its output open.
		return "", errors.New("could not be started")
	case value == "":
		return "", errors.New("printed nothing")
	case out.overflowed || !fitsHeader(value):
		return "", fmt.Errorf("printed something other than one line of at most %d KiB", maxKey>>10)
	}
	return value, nil
}

type cappedBuffer struct {
	kept       bytes.Buffer
	overflowed bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.overflowed = b.overflowed || b.kept.Len()+len(p) > 2*maxKey; !b.overflowed {
		b.kept.Write(p)
	}
	return len(p), nil
}

// A keyCache holds what one secret's command last gave. It is in memory only.
type keyCache struct {
	running slots // taken while the command runs

	mu       sync.Mutex // guards what follows
	command  *keyCommand
	value    string
	err      error
	ran      time.Time
	life     time.Duration
	repeated bool     // the last run gave the key that a server had just rejected
	rejected bool     // a server has answered value with a 401
	known    []string // value and those before it, newest first
}

// cacheFor returns the cache for a secret's variable.
func (p *Proxy) cacheFor(name string) *keyCache {
	c, ok := p.caches.Load(name)
	if !ok {
		c, _ = p.caches.LoadOrStore(name, &keyCache{running: make(slots, 1)})
	}
	return c.(*keyCache)
}

// keyOf returns a secret's key. It runs the secret's command if need be, once for
// all the requests that wait. From then on the proxy's view scrubs that key.
func (p *Proxy) keyOf(ctx context.Context, v *view, k key) (string, error) {
	if k.Command == nil {
		return k.Values[0], nil
	}
	c := p.cacheFor(k.Names[0])
	select {
	case c.running <- struct{}{}:
		defer c.running.release()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if !c.fresh(k.Command) {
		// Other requests need the result even if this one's client gives up.
		value, err := k.Command.run(p.ctx, v.CommandEnv, p.commandTimeout)
		c.store(k.Command, value, err)
		p.reload()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value, c.err
}

func (c *keyCache) fresh(command *keyCommand) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The wall clock, unlike the monotonic one, goes on while a laptop sleeps.
	age := time.Since(c.ran.Round(0))
	return c.command != nil && c.command.Path == command.Path && slices.Equal(c.command.Args, command.Args) &&
		age >= 0 && age < c.life && (!c.rejected || c.repeated && age < commandPause)
}

func (c *keyCache) store(command *keyCommand, value string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.repeated, c.rejected = c.rejected && value == c.value, false
	c.command, c.value, c.err, c.ran, c.life = command, value, err, time.Now(), command.TTL
	if err != nil {
		c.life = commandPause
		return
	}
	older := slices.DeleteFunc(slices.Clone(c.known), func(known string) bool { return known == value })
	c.known = append([]string{value}, older[:min(len(older), maxRetired)]...)
}

// reject has the command run again for the next request, unless value has been replaced already.
func (c *keyCache) reject(value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rejected = c.rejected || value == c.value
}

// commandKeys returns the keys that commands have given, as secrets to be scrubbed.
func (p *Proxy) commandKeys() (keys []key) {
	for name, cache := range p.caches.Range {
		c := cache.(*keyCache)
		c.mu.Lock()
		keys = append(keys, key{Names: []string{name.(string)}, Values: c.known})
		c.mu.Unlock()
	}
	return keys
}
