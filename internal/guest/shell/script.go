package shell

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// A shell is started ahead of time, and goes through three steps. It sources its
// prelude, which defines the session's functions, and waits for a line on
// descriptor 3. It sources its task, which loads the rest of the state and
// answers on descriptor 3. It evaluates the command, and writes its report over
// the task. A bash may then take more turns; see rest.go.

var (
	//go:embed prelude.bash
	bashPrelude string
	//go:embed prelude.sh
	shPrelude string
)

// exitHook keeps $? for what follows it, and does not trip set -e.
const exitHook = `{ __hutch_save trap && \builtin :; } >/dev/null 2>&1; `

// What a shell answers on descriptor 3.
const (
	Starting = 's' // the command is next, so it must not be tried again
	NoEntry  = 'n' // the directory cannot be entered, and the shell exits
	Entered  = 'e' // the shell is in a Task's Placeholder directory, and waits for a line
)

// Files are the paths of one shell's files. They need no quoting.
type Files struct {
	Prelude string
	Task    string // and then the report
	Done    string // a FIFO from the shell
	Wake    string // a FIFO to it
}

// Start is the argv and the variables that start a shell. The driver is one
// line, so that it is parsed before the user's aliases exist and errors count
// lines from the command's first. That of bash is long, and an alias keeps it
// out of ps.
func Start(bash bool, f Files) (argv []string, env map[string]wire.Text) {
	if bash {
		return []string{"bash", "--norc", "--noprofile", "-c", "__hutch_turns"}, map[string]wire.Text{"BASH_ENV": wire.Text(f.Prelude)}
	}
	return []string{"sh", "-c", ". " + f.Prelude + `; eval "$__hutch"; { __hutch_save end; } >/dev/null 2>&1`}, nil
}

var compactPrelude = sync.OnceValue(func() string {
	var b strings.Builder
	for line := range strings.Lines(bashPrelude) {
		if line = strings.TrimLeft(line, "\t"); line != "\n" && line[0] != '#' {
			b.WriteString(line)
		}
	}
	return b.String()
})

// Prelude is the code that a shell runs before it has a command.
func Prelude(bash bool, funcs Defs, f Files) string {
	var b strings.Builder
	if !bash {
		b.WriteString(f.fillIn(shPrelude))
		fmt.Fprintf(&b, "read -r __hutch <&3 || exit\n. %s\n", f.Task)
		return b.String()
	}
	b.WriteString(f.fillIn(compactPrelude()))
	writeFuncs(&b, funcs)
	fmt.Fprintf(&b, "builtin unset -v BASH_ENV\nbuiltin alias __hutch_turns='%s'\nbuiltin shopt -s expand_aliases\n", driver(f))
	return b.String()
}

// fillIn replaces a prelude's placeholders. A strings.Replacer would go byte by byte, and
// take a sixth of the guest's time in starting a shell.
func (f Files) fillIn(prelude string) string {
	for placeholder, text := range map[string]string{"@REPORT@": f.Task, "@DONE@": f.Done, "@WAKE@": f.Wake, "@HOOK@": exitHook} {
		prelude = strings.ReplaceAll(prelude, placeholder, text)
	}
	return prelude
}

// writeFuncs defines each function by itself, so that one which bash prints
// but cannot read back does not take the others with it.
func writeFuncs(b *strings.Builder, funcs Defs) {
	if len(funcs) == 0 {
		return
	}
	b.WriteString("builtin shopt -s extglob\n{\n")
	for _, name := range slices.Sorted(maps.Keys(funcs)) {
		b.WriteString("builtin eval " + Quote(string(funcs[name])) + "\n")
	}
	b.WriteString("} 2>/dev/null\nbuiltin shopt -u extglob\n")
}

// A Task is one command and the state that it starts from.
type Task struct {
	State  State
	Script string
	Status int  // what $? starts as
	Stdin  bool // otherwise stdin is the null device
	Merge  bool // stderr is stdout
	// Placeholder says that the directory stands for one that has gone. The shell
	// pauses once it is in it, so that the directory can be deleted under it.
	Placeholder bool
	// Fresh says that State has never been through a shell, whose own
	// defaults therefore stay.
	Fresh bool
	// Brief asks for a report of only the variables in Reach; see [State.Reach].
	Brief bool
	Reach []string
}

// command is the code that gives the shell its script, and says what to report.
func (t Task) command() string {
	code := "__hutch=" + Quote(t.Script)
	if t.Brief {
		code += " __hutch_end=__hutch_brief __hutch_reach=(" + strings.Join(t.Reach, " ") + ")"
	}
	return code
}

// Code is the task as the shell sources it.
func (t Task) Code() string {
	// Only "command" keeps the redirections of exec.
	builtin := `\command `
	if t.State.Bash {
		builtin = `\builtin `
	}
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	line("%s", t.command())
	line("%scd -- %s 2>/dev/null || { %[1]sprintf %[3]c >&3; %[1]sexit; }", builtin, Quote(string(t.State.Dir)), NoEntry)
	if t.Placeholder {
		line("%sprintf %c >&3; %[1]sread -r __hutch_line <&3", builtin, Entered)
	}
	line("%sprintf %c >&3 || %[1]sexit", builtin, Starting)
	redirections := "3>&-"
	if !t.Stdin {
		redirections += " </dev/null"
	}
	if t.Merge {
		redirections += " 2>&1"
	}
	line(`\command exec %s`, redirections)
	if t.State.Bash {
		line(`\builtin trap -- "$__hutch_hook" EXIT`)
		if !t.Fresh {
			line(`\builtin unset -v HOSTNAME IFS OLDPWD PATH PS4 SHELL TERM`)
		}
	} else {
		line(`trap '{ __hutch_save trap && :; } >/dev/null 2>&1' EXIT; unset OLDPWD`)
	}
	t.State.write(&b)
	line(`\__hutch_status %d`, t.Status)
	return b.String()
}

// write loads all of the state but the directory and the functions.
func (s State) write(b *strings.Builder) {
	b.WriteString("{\n")
	if s.Bash {
		for _, dir := range slices.Backward(s.Stack) {
			b.WriteString(`\builtin pushd -n -- ` + Quote(string(dir)) + "\n")
		}
	}
	if s.Umask != "" {
		b.WriteString(`\command umask ` + Quote(s.Umask) + "\n")
	}
	// Options come last: allexport, for one, would change the variables.
	for _, defs := range []Defs{s.Vars, s.Aliases, s.Options} {
		for _, name := range slices.Sorted(maps.Keys(defs)) {
			b.WriteString(string(defs[name]) + "\n")
		}
	}
	b.WriteString("\\command :\n} >/dev/null 2>&1\n")
}

// Exec is a script that runs argv as it is.
func Exec(bash bool, argv []wire.Text) string {
	var b strings.Builder
	// A function or an alias named exec cannot get in the way of "command".
	b.WriteString(`\command exec`)
	if bash { // dash's exec has no options, and would take this for the program
		b.WriteString(" --")
	}
	for _, arg := range argv {
		b.WriteString(" " + Quote(string(arg)))
	}
	return b.String()
}

// Login is a script that reads what bash -l does, and then puts back the entries of
// path that the profiles have dropped.
func Login(bash bool, path string) string {
	profiles, last := `"$HOME/.profile"`, ""
	if bash {
		profiles = `"$HOME/.bash_profile" "$HOME/.bash_login" ` + profiles
		last = `eval "__hutch_file=\"${BASH_ENV-}\""; [ -r "$__hutch_file" ] && . "$__hutch_file"` + "\n"
	}
	return `[ -r /etc/profile ] && . /etc/profile
for __hutch_file in ` + profiles + `; do
	if [ -r "$__hutch_file" ]; then . "$__hutch_file"; break; fi
done
` + last + "__hutch_path=" + Quote(path) + "\n" + RestorePath
}

// RestorePath is a script that gives PATH each entry of $__hutch_path that it lacks.
// Debian's profile replaces PATH with the system's directories, and others then add to
// it. What they have put in front of those directories stays first, and a lost entry
// goes after the one that it followed.
const RestorePath = `__hutch_front= __hutch_back=${PATH:+$PATH:} __hutch_path=${__hutch_path-}:
while [ -n "$__hutch_back" ]; do
	__hutch_dir=${__hutch_back%%:*}
	case $__hutch_dir in /usr/local/sbin | /usr/local/bin | /usr/sbin | /usr/bin | /sbin | /bin) break ;; esac
	__hutch_front=$__hutch_front$__hutch_dir: __hutch_back=${__hutch_back#*:}
done
while [ -n "$__hutch_path" ]; do
	__hutch_dir=${__hutch_path%%:*} __hutch_path=${__hutch_path#*:}
	case :$__hutch_front$__hutch_back in
	*:"$__hutch_dir":*)
		until case :$__hutch_front in *:"$__hutch_dir":*) ;; *) ! : ;; esac do
			__hutch_front=$__hutch_front${__hutch_back%%:*}: __hutch_back=${__hutch_back#*:}
		done
		;;
	*) __hutch_front=$__hutch_front${__hutch_dir:+$__hutch_dir:} ;;
	esac
done
PATH=$__hutch_front$__hutch_back
export PATH="${PATH%:}"
unset __hutch_front __hutch_back __hutch_dir __hutch_path`

// Interactive is the start-up file of a shell that a person will type in. It
// empties itself, because it holds the forwarded variables.
func Interactive(s State, path string) string {
	var b strings.Builder
	b.WriteString(": >|" + path + "\n")
	if s.Bash {
		b.WriteString("[ -r ~/.bashrc ] && . ~/.bashrc\n")
		writeFuncs(&b, s.Funcs)
	}
	s.write(&b)
	return b.String()
}
