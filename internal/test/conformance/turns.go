package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

// portrait prints what a command can see of its shell.
const portrait = `echo "$? $- $# $0 ${!-} $OPTIND $OPTERR $SHLVL $BASH_SUBSHELL $LINENO ${BASH_REMATCH-} ${BASH_SOURCE-} ${FUNCNAME-} $SHELLOPTS $BASHOPTS ${OLDPWD-}"
hash; trap -p; jobs; enable -n; type -t trap declare command builtin; declare -p bare 2>/dev/null; umask; ulimit -Sn; ulimit -Hc
for fd in {0..12}; do [ -e /dev/fd/$fd ] && echo $fd; done; [ -c /dev/fd/0 ] && [ -p /dev/fd/1 ] && [ ! /dev/fd/1 -ef /dev/fd/2 ] && echo streams
env | sort; grep '^Sig[BI]' /proc/self/status; break; echo went on; absent`

// testTurns shows that a shell which is used again cannot be told from a new one.
func testTurns(t *testing.T, target Target) {
	if target.NoTurns {
		return
	}
	box := testbox.Open(t, target.Config(t))
	s := box.Session("")
	// warm returns once the next command will get a shell that has had one.
	warm := func(t *testing.T) {
		t.Helper()
		for start, last := time.Now(), ""; time.Since(start) < patience; {
			pid := testbox.Output(t, s, "echo $$")
			if pid == last {
				return
			}
			last = pid
		}
		t.Fatal("no shell was ever used again")
	}
	look := func(t *testing.T) string {
		res := exec(t, s, hutch.Command{Script: portrait})
		return res.Stdout + res.Stderr
	}
	testbox.Output(t, s, "cd /etc; cd /usr; set -- end this shell")
	fresh := look(t)
	for _, script := range []string{
		":", "cat /dev/null; getopts ab x -ab; unset x", "set -e", "set -u", "set -x", "set -m", "set -o pipefail", "set -o posix", "set +B", "set -E",
		"shopt -s extdebug", "set -- a b", "BASH_ARGV0=other", "OPTERR=0", "SHLVL=7", "[[ a =~ a ]]", "declare bare", "sleep 0 & wait",
		"trap : ERR", "trap : DEBUG", "trap : RETURN", "trap '' INT", "trap : XFSZ", "builtin trap : EXIT", "builtin trap - EXIT",
		"exec 3</dev/null", "exec 11>/dev/null", "exec </etc/passwd", "exec <&-", "exec >/dev/null", "exec 2>&1", "exec 1>&2", "exec {fd}<&0; unset fd",
		"ulimit -Sn 99", "ulimit -Hc 5", "enable -n pwd", "hash -p /bin/false env", "trap() { :; }", "unset -f trap", "declare() { :; }", "command() { :; }",
		"rm -f /.hutch/run/*.done", "rm -f /.hutch/run/*.wake",
	} {
		t.Run(script, func(t *testing.T) {
			warm(t)
			exec(t, s, hutch.Command{Script: script + "; true"})
			equal(t, "the next shell", look(t), fresh)
		})
	}

	t.Run("variables for one call", func(t *testing.T) {
		warm(t)
		for _, value := range []string{"one", "it's\ntwo"} {
			res := exec(t, s, hutch.Command{Script: `printenv ONCE HOME PWD`, Env: map[string]string{"ONCE": value, "HOME": "/h"}, Dir: "/var"})
			equal(t, "stdout", res.Stdout, value+"\n/h\n/var\n")
		}
		equal(t, "the next shell", look(t), fresh)
	})
	t.Run("what detaches is not a later command's", func(t *testing.T) {
		warm(t)
		testbox.Output(t, s, "setsid -f sleep 4801 >/dev/null 2>&1")
		equal(t, "exit", exec(t, s, hutch.Command{Script: "sleep 4802", Timeout: 200 * time.Millisecond}).ExitCode, 124)
		testbox.Want(t, s, "pgrep -fc '^sleep 480[12]'", "1")
	})
	t.Run("a directory that was made again", func(t *testing.T) {
		testbox.Output(t, s, "mkdir /opt/again; cd /opt/again")
		warm(t)
		testbox.Output(t, box.Session("other"), "rmdir /opt/again; mkdir /opt/again; echo new >/opt/again/file")
		testbox.Want(t, s, "cat file", "new")
	})
	t.Run("each command runs once, whatever befalls a resting shell", func(t *testing.T) {
		faults := []string{"kill -9 %s", "kill -TERM %s", "kill -STOP %s", ": %s; rm -f /.hutch/run/*.task", ": %s; rm -f /.hutch/run/*.done", ": %s; rm -f /.hutch/run/*.wake"}
		for n, fault := range faults {
			warm(t)
			exec(t, box.Session("other"), hutch.Command{Script: fmt.Sprintf(fault, testbox.Output(t, s, "echo $$"))})
			testbox.Want(t, s, "echo >>/opt/ran; wc -l </opt/ran", fmt.Sprint(n+1))
		}
	})
	t.Run("through a shell's last turn", func(t *testing.T) {
		for n := range 100 {
			res := exec(t, s, hutch.Command{Script: fmt.Sprintf("echo $? $((TURN++)); (exit %d)", n+1)})
			equal(t, "result", fmt.Sprint(res.Stdout, res.ExitCode), fmt.Sprintf("%d %[1]d\n%d", n, n+1))
		}
	})
}
