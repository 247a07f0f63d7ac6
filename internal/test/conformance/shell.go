package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch"
)

// A step is a command and what it must do. It must print nothing on stderr
// unless it fails or err says so.
type step struct {
	run, out string
	err      string // a part of stderr
	exit     int
	stdin    string
	timeout  time.Duration
}

func play(t *testing.T, s *hutch.Session, steps []step) {
	t.Helper()
	for _, step := range steps {
		cmd := hutch.Command{Script: step.run, Timeout: patience}
		if step.timeout > 0 {
			cmd.Timeout = step.timeout
		}
		if step.stdin != "" {
			cmd.Stdin = strings.NewReader(step.stdin)
		}
		res := exec(t, s, cmd)
		quiet := step.err != "" || step.exit != 0 || res.Stderr == ""
		if res.Stdout != step.out || res.ExitCode != step.exit || !strings.Contains(res.Stderr, step.err) || !quiet ||
			res.TimedOut != (step.timeout > 0) || strings.Contains(res.Stderr, "__hutch") {
			t.Fatalf("%.300s\n got exit %d, stdout %.300q, stderr %.300q, timed out %v, notices %q\nwant exit %d, stdout %.300q, stderr with %q",
				step.run, res.ExitCode, res.Stdout, res.Stderr, res.TimedOut, res.Notices, step.exit, step.out, step.err)
		}
	}
}

func testShell(t *testing.T, box *hutch.Sandbox) {
	for _, cases := range []map[string][]step{keptCases(), parsingCases(), endingCases(), trapCases(), sabotageCases(), processCases()} {
		for name, steps := range cases {
			t.Run(name, func(t *testing.T) { play(t, box.Session(name), steps) })
		}
	}
}

// keptCases are about what a session remembers.
func keptCases() map[string][]step {
	return map[string][]step{
		"directory and exports": {
			{run: "cd /usr/share && export RIVER=Tiber"},
			{run: `echo "$PWD $(printenv RIVER)"; cd -`, out: "/usr/share Tiber\n/workspace\n"},
		},
		"variables of every kind": {
			{run: `count=7 empty=; list=(x 'y z' [9]=); declare -A map=(['a b']=1 [']']=2); declare -i int=2; declare -r fixed=1; declare -n ref=count; declare -u up=q`},
			{run: `int+=3; up=w; echo "$count|${empty-unset}|${list[1]}|${!list[*]}|${map[a b]}|$int|$ref|$up"; printenv count`, out: "7||y z|0 1 9|1|5|7|W\n", exit: 1},
			{run: "fixed=2", exit: 1, err: "readonly"},
		},
		"awkward values": {
			{run: `cd "$(mktemp -d)"; export V=$'a\ntouch oops\ndeclare -x W="1"\n\'"\\ $(touch oops) \x01\x7f\xff é!'; a=("$V" '')`},
			{run: `export LC_ALL=C.UTF-8`},
			{run: `printenv V; [[ ${a[0]} == "$V" && ${#a[@]} == 2 && ! -e oops && -z $W ]]`, out: "a\ntouch oops\ndeclare -x W=\"1\"\n'\"\\ $(touch oops) \x01\x7f\xff é!\n"},
		},
		"functions and aliases": {
			{run: `_up() { echo "up $1"; }; a-b.c() { echo odd; }; export -f _up; alias go='_up "it'\''s"' -- -x=pwd 2>/dev/null; alias go='_up "it'\''s"'`},
			{run: "go; a-b.c", out: "up it's\nodd\n"},
			{run: "go; bash -c '_up child'; unalias go; unset -f a-b.c", out: "up it's\nup child\n"},
			{run: "type -t go a-b.c _up", out: "function\n", exit: 1},
		},
		"functions that are hard to print": {
			{run: "shopt -s extglob"},
			{run: "pick() { case $1 in @(a|b)) echo ab;; esac; }\ndoc() { cat <<'X'\n}\npick () \n{ \nX\n}\nshopt -u extglob"},
			{run: "shopt -s extglob; pick a; doc; other() { echo o; }", out: "ab\n}\npick () \n{ \n"},
			{run: "unset -f doc; other", out: "o\n"},
			{run: "pick b; type -t doc", out: "ab\n", exit: 1},
		},
		"unset": {
			{run: "export TEMPORARY=1"},
			{run: "unset TEMPORARY PATH IFS HOME"},
			{run: `echo "${TEMPORARY-a}${PATH-b}${IFS-c}${HOME-d}"`, out: "abcd\n"},
		},
		"umask and options": {
			{run: "umask 027; shopt -s nullglob; shopt -u sourcepath; set -Ca"},
			{run: "umask; echo /nothing-*; shopt -q sourcepath || echo off; auto=1; printenv auto; env | grep -c hutch_; [[ -o noclobber ]]", out: "0027\n\noff\n1\n0\n"},
		},
		"directory stack": {
			{run: "cd /etc; pushd /usr >/dev/null; pushd /var >/dev/null"},
			{run: "dirs; popd", out: "/var /usr /etc\n/usr /etc\n"},
			{run: "dirs", out: "/usr /etc\n"},
		},
		"the last status": {
			{run: "(exit 42)", exit: 42},
			{run: "echo $?", out: "42\n"},
			{run: "echo $?", out: "0\n"},
		},
		"odd directories": {
			{run: `mkdir -p $'/tmp/it\'s a\nb é\n' && ln -s /usr/lib /tmp/to-lib && cd $'/tmp/it\'s a\nb é\n'`},
			{run: "pwd; cd /tmp/to-lib", out: "/tmp/it's a\nb é\n\n"},
			{run: "pwd; cd ..; pwd; PWD=/fake", out: "/tmp/to-lib\n/tmp\n"},
			{run: "pwd", out: "/tmp\n"},
		},
		"a deleted directory": {
			{run: "mkdir -p /opt/up/down && cd /opt/up/down && rmdir ../down"},
			{run: "touch file", exit: 1},
			{run: "pwd; [ ! -e /opt/up/down ]", out: "/opt/up/down\n"},
			{run: "cd .. && pwd && mkdir down && cd down && rm -r /opt/up && touch /opt/up", out: "/opt/up\n"},
			{run: "touch file", exit: 1},
			{run: "cd / && echo out", out: "out\n"},
		},
		"a virtual environment": {
			{run: "python3 -m venv --without-pip /tmp/env1 && source /tmp/env1/bin/activate"},
			{run: "type -p python3", out: "/tmp/env1/bin/python3\n"},
			{run: "deactivate && type -p python3", out: "/usr/bin/python3\n"},
		},
		"a new session": {
			{run: `echo "${PATH%%:*} $HOME $PWD $PAGER $GIT_TERMINAL_PROMPT $SHLVL $#"; find /proc/$$/fd -type l -printf '%f\n'; true`, out: "/opt/tool/bin /root /workspace cat 0 1 0\n0\n1\n2\n"},
			{run: "cp /bin/pwd /tmp/my-pwd && /tmp/my-pwd", out: "/workspace\n"},
		},
	}
}

// parsingCases show that only the shell reads the command.
func parsingCases() map[string][]step {
	return map[string][]step{
		"exact bytes": {
			{run: "printf xyz; exit 77", out: "xyz", exit: 77},
			{run: "echo one; echo two >&2", out: "one\n", err: "two\n"},
			{run: `printf '\0\376\r\n'`, out: "\x00\xfe\r\n"},
			{run: `printf '\342\202'; sleep 0.2; printf '\254'`, out: "€"},
			{run: "echo '\xff\x01\x7f'", out: "\xff\x01\x7f\n"},
		},
		"how a command ends": {
			{run: "tr a b <<STOP\naa\nSTOP", out: "bb\n"},
			{run: "cat <<STOP\nnever closed", out: "never closed\n", err: "here-document"},
			{run: "echo yes # it's a remark", out: "yes\n"},
			{run: `echo back\`, out: "back\\\n"},
			{run: ""},
			{run: "-x", exit: 127},
			{run: `echo "a!b" '!!'`, out: "a!b !!\n"},
		},
		"syntax errors": {
			{run: "export SURVIVES=yes"},
			{run: "echo 'unclosed", exit: 2},
			{run: "true &&", exit: 2},
			{run: "echo first\n}\necho second", out: "first\n", exit: 2},
			{run: "true\nno-such-program", exit: 127, err: "line 2: no-such-program: command not found"},
			{run: "echo $SURVIVES", out: "yes\n"},
		},
		"a long command": {{run: "printf %s " + strings.Repeat("q", 300_000) + " | wc -c", out: "300000\n"}},
		"stdin": {
			{run: "cat; read -r line; echo $?; [ -c /dev/stdin ]", out: "1\n"},
			{run: "wc -c; sleep 0.1; echo after", stdin: "12345", out: "5\nafter\n"},
			{run: "echo ignored", stdin: strings.Repeat("unread", 1<<20), out: "ignored\n"},
		},
		"words that an engine might say": {
			{run: "echo ran >>/tmp/times; echo 'No such container: is not running'; false", out: "No such container: is not running\n", exit: 1},
			{run: "cat /tmp/times", out: "ran\n"},
		},
	}
}

// endingCases are about the ways that a shell stops.
func endingCases() map[string][]step {
	return map[string][]step{
		"strict mode is for one command": {
			{run: "set -euo pipefail; cd /srv; echo before; false; echo after", out: "before\n", exit: 1},
			{run: `false | true; echo "$? $PWD$NOT_SET"; set -u; cd /mnt; echo $NOT_SET`, out: "0 /srv\n", exit: 127},
			{run: "set -x; pwd", out: "/mnt\n", err: "+ pwd\n"},
			{run: "set -o posix; pwd", out: "/mnt\n"},
			{run: "[[ -o posix ]]", exit: 1},
		},
		"exit keeps the state": {
			{run: "REACHED=1; cd /etc; exit 9", exit: 9},
			{run: `echo "$REACHED $PWD"`, out: "1 /etc\n"},
		},
		"exit in a function keeps no locals": {
			{run: `outer=kept; die() { local outer=inner PATH=/none mine=1; global=set; exit 3; }; main() { local IFS=, outer=mid; die; }; main`, exit: 3},
			{run: `echo "$outer $global ${mine-no} ${#IFS}"; type -p cat; declare -p outer`, out: "kept set no 3\n/usr/bin/cat\ndeclare -- outer=\"kept\"\n"},
		},
		"exec": {
			{run: "export STAYS=1"},
			{run: "STAYS=2; exec echo replaced", out: "replaced\n"},
			{run: "exec >/dev/null 2>&1; echo unseen"},
			{run: `echo $STAYS; echo $$ >/tmp/pid; exec sh -c '[ $$ = "$(cat /tmp/pid)" ]'`, out: "1\n"},
		},
		"signals": {
			{run: "BEFORE=1"},
			{run: "BEFORE=2; kill -TERM $BASHPID", exit: 143},
			{run: "BEFORE=3; kill -9 $$", exit: 137},
			{run: "kill 0", exit: 143},
			{run: "echo $BEFORE; yes | head -n1; exit 124", out: "1\ny\n", exit: 124},
		},
	}
}

func trapCases() map[string][]step {
	return map[string][]step{
		"an exit trap runs once": {
			{run: "trap 'echo farewell' EXIT; export SET=1", out: "farewell\n"},
			{run: "echo $SET; trap -p; trap", out: "1\n"},
		},
		"an exit trap with exit": {
			{run: `trap 'echo "status $?"' EXIT; cd /etc; exit 5`, out: "status 5\n", exit: 5},
			{run: `pwd; set -e; trap 'echo "status $?"' 0 INT; cd /usr; false`, out: "/etc\nstatus 1\n", exit: 1},
			{run: "pwd; trap 'exit 8' EXIT; cd /var", out: "/usr\n", exit: 8},
			{run: "pwd; trap 'echo no' EXIT; trap - EXIT; cd /opt; exit", out: "/var\n"},
			{run: "pwd; builtin trap 'echo late' EXIT; cd /srv", out: "/opt\nlate\n"},
			{run: "pwd; (trap 'echo sub' EXIT; cd /); trap 'echo x' EXIT; trap -p EXIT", out: "/srv\nsub\ntrap -- 'echo x' EXIT\nx\n"},
		},
		"other traps": {
			{run: "trap 'echo failed' ERR; false", out: "failed\n", exit: 1},
			{run: "trap 'echo failed' ERR; trap - ERR; false; true"},
			{run: "f() { trap 'echo leaving; trap - RETURN' RETURN; echo body; }; g() { :; }; f; g", out: "body\nleaving\n"},
			{run: "trap 'echo step' DEBUG; STEPPED=1", out: "step\n"},
			{run: "trap 'echo got' USR1; kill -USR1 $$; echo $STEPPED", out: "got\n1\n"},
			{run: "trap x NOSUCH", exit: 1, err: "NOSUCH"},
		},
	}
}

// sabotageCases are things that an agent types which could break the bookkeeping.
func sabotageCases() map[string][]step {
	still := func(script string) []step {
		return []step{{run: script + "\nMARK=kept; builtin cd /etc"}, {run: `builtin echo "$MARK $PWD"`, out: "kept /etc\n"}}
	}
	return map[string][]step{
		"a wrapped cd": {
			{run: `cd() { echo wrapped; builtin cd "$@"; }`},
			{run: "cd /usr", out: "wrapped\n"},
			{run: "pwd", out: "/usr\n"},
		},
		"functions over builtins": still(`for f in printf echo read eval exec set export source pwd umask alias shopt exit return declare command trap unset; do builtin eval "$f() { :; }"; done`),
		"aliases over builtins":   still(`alias printf=false declare=false eval=false exec=false cd=false command=false trap=false`),
		"closed descriptors":      still(`for fd in {0..255}; do eval "exec $fd>&-"; done`),
		"reused descriptors":      still(`exec 3>/dev/null 4</dev/null 9>/dev/null 10>/dev/null`),
		"special variables":       still(`IFS=x PATH= CDPATH=/usr TMOUT=1 PS4=x BASH_ENV=/none GLOBIGNORE='*' FUNCNEST=5; export LD_PRELOAD=/none.so; readonly IFS OLD=1`),
		"everything unset":        still(`unset $(compgen -v) $(compgen -A function) 2>/dev/null; unset -f $(compgen -A function) 2>/dev/null; unalias -a`),
		"tracing to stdout":       still(`exec >/dev/null; BASH_XTRACEFD=1; set -x`),
		"options":                 still(`set -Cf; shopt -s nocasematch failglob extglob lastpipe; umask 777`),
		"a huge export": {
			{run: "export HUGE=$(head -c 300000 /dev/zero | tr '\\0' h)"},
			{run: "echo ${#HUGE}; unset HUGE", out: "300000\n"},
			{run: "/bin/echo runs", out: "runs\n"},
		},
		"bookkeeping that cannot be done": {
			{run: "MARK=old"},
			{run: "MARK=new; enable -n declare"},
			{run: "MARK=new; ulimit -f 0; exit 4", exit: 4},
			{run: "MARK=new; set -n"},
			{run: "echo $MARK", out: "old\n"},
		},
	}
}

// processCases give each sleep a length of its own, because they share a sandbox.
func processCases() map[string][]step {
	const limit = 2 * time.Second
	count := func(seconds, n string) step {
		return step{run: "until [ $(pgrep -fc '^sleep " + seconds + "') = " + n + " ]; do sleep 0.05; done"}
	}
	gone := func(seconds string) step { return step{run: "pgrep -f '^sleep " + seconds + "'", exit: 1} }
	return map[string][]step{
		"the background does not hold the call": {
			{run: "cd . && sleep 4001 & echo begun", out: "begun\n"},
			count("4001", "1"),
			{run: "wait"},
		},
		"a talkative background process": {
			{run: "(until [ -e /tmp/talk ]; do sleep 0.05; done; seq 100000; seq 100000 >&2; touch /tmp/talked) &"},
			{run: "touch /tmp/talk; until [ -e /tmp/talked ]; do sleep 0.05; done"},
		},
		"a timeout ends all that the command started": {
			{run: "export EARLIER=1; sleep 4002 >/dev/null 2>&1 & (setsid sleep 4002 &)"},
			{run: `echo partial; EARLIER=2; sleep 4003 & sh -c 'trap "" TERM; sleep 4003' & (setsid env -i sleep 4003 &)
				setpriv --reuid 65534 sleep 4003 & (setsid setpriv --reuid 1 --regid 2 --clear-groups sleep 4003 &)
				sleep 4003; touch /tmp/went-on`, out: "partial\n", exit: 124, timeout: limit},
			gone("4003"),
			count("4002", "2"),
			{run: "echo $EARLIER; [ ! -e /tmp/went-on ]", out: "1\n"},
		},
		"a timeout ends a stopped shell": {{run: "kill -STOP $$", exit: 124, timeout: limit / 4}},
	}
}
