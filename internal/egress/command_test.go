package egress

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// A keychain is a script that counts its runs. The count is in $n.
type keychain struct{ runs string }

// withKeychain has the rig's secret come from a script.
func withKeychain(t *testing.T, script string, ttl time.Duration) (keychain, func(*rig)) {
	k := keychain{filepath.Join(t.TempDir(), "runs")}
	return k, func(r *rig) {
		delete(r.env, "ACME_KEY")
		r.rules.Secrets[0].Command = []string{"sh", "-c", `printf x >>"$0"; n=$(wc -c <"$0" | tr -d ' '); ` + script, k.runs}
		r.rules.Secrets[0].TTL = ttl
	}
}

func (k keychain) count() int {
	marks, _ := os.ReadFile(k.runs)
	return len(marks)
}

const numberedKey = `echo "key-number-$n"`

// namesKey gives the key's number and repeats the key. It rejects the key on the path /401.
func namesKey(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/401" {
		w.WriteHeader(http.StatusUnauthorized)
	}
	key := r.Header.Get("X-Api-Key")
	fmt.Fprint(w, strings.TrimPrefix(key, "key-number-"), " ", key)
}

func (r *rig) sendKey(path string) string {
	_, body := r.get(r.client(false), "https://api.test"+path, "X-Api-Key", r.token)
	return body
}

func TestAKeyFromACommandIsCachedUntilA401(t *testing.T) {
	t.Parallel()
	k, option := withKeychain(t, numberedKey, time.Hour)
	r := newRig(t, namesKey, option)
	r.get(r.client(false), "https://api.test/401")
	equal(t, "runs before a request needs the key", k.count(), 0)

	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { equal(t, "answer", r.sendKey("/"), "1 "+r.token) })
	}
	all.Wait()
	r.rules.Allow = nil
	r.update()
	equal(t, "the 401", r.sendKey("/401"), "1 "+r.token)
	equal(t, "after the 401", r.sendKey("/"), "2 "+r.token)
	equal(t, "runs", k.count(), 2)
	lacks(t, fmt.Sprint(r.log(), string(must(r.grant.MarshalJSON()))), "key-number-1", "key-number-2")
}

func TestAKeyFromACommandExpires(t *testing.T) {
	t.Parallel()
	_, option := withKeychain(t, numberedKey, time.Nanosecond)
	r := newRig(t, namesKey, option)
	equal(t, "answers", r.sendKey("/")+r.sendKey("/"), "1 "+r.token+"2 "+r.token)
}

func TestASandboxCannotKeepACommandRunning(t *testing.T) {
	t.Parallel()
	for _, script := range []string{"echo key-number-1", "exit 1"} {
		k, option := withKeychain(t, script, time.Hour)
		r := newRig(t, namesKey, option)
		start := time.Now()
		for range 10 {
			r.sendKey("/401")
		}
		if most := 2 + int(time.Since(start)/commandPause); k.count() > most {
			t.Errorf("%q ran %d times, want at most %d", script, k.count(), most)
		}
	}
}

func TestAFailingCommandIsExplainedAndNotQuoted(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]string{
		"echo hunter2; echo hunter2 >&2; exit 3": "failed (exit status 3)",
		"echo hunter2; sleep 600":                "did not finish in",
		"echo hunter2 >&2":                       "printed nothing",
		"echo hunter2; echo hunter2":             "printed something other than one line",
		"yes hunter2 | head -c 1000000":          "printed something other than one line",
	} {
		_, option := withKeychain(t, script, 0)
		r := newRig(t, func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") }, option, func(r *rig) {
			if strings.Contains(script, "sleep") {
				r.commandTimeout = 200 * time.Millisecond
			}
		})
		body := r.sendKey("/")
		contains(t, body, "sh, which gives the key of ACME_KEY, "+want, "run that secret's command on the host")
		lacks(t, fmt.Sprint(body, r.log(), r.take(&r.refusals)), "hunter2")
	}
}

func TestNoShellReadsACommand(t *testing.T) {
	t.Parallel()
	const text = "$(id); `id` * $HOME"
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Api-Key") == text) }, func(r *rig) {
		r.rules.Secrets[0].Command = []string{"printf", `\357\273\277%s\r\n`, text}
	})
	equal(t, "the key came as it was written, less its BOM and line end", r.sendKey("/"), "true")
}

func TestBadCommands(t *testing.T) {
	t.Parallel()
	c := newCaller(t)
	for want, s := range map[string]Secret{
		"no shell reads it":         {Command: []string{"op read hunter2"}},
		"name or absolute path":     {Command: []string{"./key.sh"}},
		"cannot be run on the host": {Command: []string{"hutch-no-such-program", "hunter2"}},
		"a ttl but no command":      {TTL: time.Minute},
		"must be a length of time":  {Command: []string{"true"}, TTL: -1},
	} {
		s.Env = "GITHUB_TOKEN"
		c.rules.Secrets = []Secret{s}
		_, _, err := c.prepare()
		contains(t, err, want)
		lacks(t, err, "hunter2")
	}
}
