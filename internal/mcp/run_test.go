package mcp

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

const runningJob = `\[job (\w+) is running`

func testRun(c client) {
	c.ok("run", args{"command": "echo $X; echo two >&2; echo three; exit 3"}, `^1\ntwo\nthree\n\[exit code 3, in /tmp/here\]$`)
	c.ok("run", args{"command": "pwd", "cwd": "/etc"}, `^/etc\n`)
	c.ok("run", args{"command": "pwd", "cwd": nil, "timeout": nil}, `^/tmp/here\n`)
	c.ok("run", args{"command": "cat", "stdin": "é $X", "timeout": 1e300}, `^é \$X\n\[exit code 0`)
	c.ok("run", args{"command": "read answer"}, `^\[exit code 1`)
	c.ok("run", args{"command": `printf '\033[31mred\033[0m\n10%%\r100%%\n\377\0!'`}, "^red\n100%\n\uFFFD!\n")

	c.fails("run", args{"command": " "}, `command is empty`)
	c.ok("run", args{"command": "pwd", "timeout": "20", "background": "false"}, `^/tmp/here\n\[exit code 0`)
	c.fails("run", nil, `command`)
	c.fails("run", args{"command": "true", "network": "open"}, `network`)
	c.fails("run", args{"command": "true", "timeout": -1}, `negative`)
	c.fails("run", args{"command": "true", "cwd": "/absent"}, `/absent`)
	c.fails("run", args{"command": "true\x00"}, `NUL`)
	c.fails("run", args{"command": "true", "until": strings.Repeat("x", maxUntil+1)}, `until is over`)
}

func testLongOutput(c client) {
	text := c.ok("run", args{"command": "seq 200000"}, `^1\n2\n.*bytes omitted.*\n200000\n\[the middle`)
	if len(text) > maxText+300 {
		c.Errorf("the result has %d bytes", len(text))
	}
	c.sh("seq 200000 | cmp - " + regexp.MustCompile(`saved in (\S+)\]`).FindStringSubmatch(text)[1])
}

func testDetach(c client) {
	c.sh("mkfifo detach")
	// The deadline may fall before the first output, or inside a character.
	text := c.ok("run", args{"command": `printf 'before \303'; read <detach; printf '\251 after'; exit 4`, "timeout": 0.5}, `still running.*job_wait.*job_kill.*the shell stays in /tmp/here`)
	first, rest, _ := strings.Cut(text, "[still running")
	job := regexp.MustCompile(`as job (\w+)`).FindStringSubmatch(rest)[1]
	c.sh("echo >detach")
	second := c.ok("job_wait", args{"job": job}, `^(.*)\n\[job \w+ ended with exit code 4\]$`)
	if got := strings.TrimSuffix(first, "\n") + second; got != "before é after" {
		c.Errorf("the two results add up to %q", got)
	}
	c.ok("job_wait", args{"job": job}, `^\[no new output\]\n\[job \w+ ended`)
}

func testDetachWithInput(c client) {
	c.sh("mkfifo fed")
	job := c.ok("run", args{"command": "read <fed; wc -c", "stdin": strings.Repeat("x", 2<<20), "timeout": 0.1}, `as job (\w+)`)
	c.sh("echo >fed")
	c.ok("job_wait", args{"job": job}, `^2097152\n`)
}

func testCancel(c client) {
	running := func(n int) bool { return c.sh(fmt.Sprintf("pgrep -fx 'sleep %d' || true", n)) != "" }
	for n, a := range map[int]args{
		7001: {"command": "setsid sleep 7001 & wait", "timeout": 50},
		7002: {"command": "sleep 7002", "until": "never", "timeout": 50},
	} {
		cancel := c.begin("run", "run", a)
		testenv.Eventually(c.T, "the command to start", func() bool { return running(n) })
		cancel()
		testenv.Eventually(c.T, "the command to end", func() bool { return !running(n) })
	}

	job := c.ok("run", args{"command": "read; echo unread; exec sleep 7003", "background": true, "timeout": 0}, runningJob)
	cancel := c.begin("input", "job_input", args{"job": job, "input": "\n", "until": "never", "timeout": 50})
	testenv.Eventually(c.T, "the input to arrive", func() bool { return running(7003) })
	cancel()
	cancel = c.begin("wait", "job_wait", args{"job": job, "timeout": 50})
	testenv.Eventually(c.T, "progress", func() bool { return strings.Contains(c.progress.of("wait"), "running for 1s") })
	cancel()
	c.ok("job_wait", args{"job": job, "timeout": 0}, `^unread\n`+runningJob)
}

func testJobs(c client) {
	job := c.ok("run", args{"command": `printf 'rea\033[1mdy\n'; while read l; do echo "got $l"; done; exit 5`, "until": "ready"}, `^ready\n`+runningJob)
	c.ok("job_list", nil, `job `+job+` is running, 10 bytes of output: printf`)
	c.ok("job_wait", args{"job": job, "until": "ready", "timeout": 0.1}, `^\["ready" has not appeared.*no new output`)
	c.ok("job_input", args{"job": job, "input": "o", "timeout": 0}, `Enter was not pressed`)
	c.ok("job_input", args{"job": job, "input": "ne\n", "timeout": 50}, `^got one\n`+runningJob)
	c.fails("job_input", args{"job": job}, `nothing to send`)
	c.ok("job_input", args{"job": job, "close_stdin": true, "timeout": 50}, `ended with exit code 5`)
	c.fails("job_input", args{"job": job, "input": "late\n"}, `takes no input.*ended with exit code 5`)
	c.ok("job_wait", args{"job": job, "offset": 0}, `^ready\ngot one\n\[job`)
	c.ok("job_wait", args{"job": job, "offset": -4}, `^one\n\[job`)

	c.ok("run", args{"command": "wc -c", "stdin": "abc", "until": "never"}, `^3\n.*ended with exit code 0`)
	job = c.ok("run", args{"command": "sleep 7004", "background": true}, runningJob)
	c.ok("job_kill", args{"job": job}, `ended with exit code 143`)
	for _, tool := range []string{"job_wait", "job_kill"} {
		c.fails(tool, args{"job": "absent"}, `there is no job "absent"`)
	}
}

func testJobLog(c client) {
	text := c.ok("run", args{"command": "seq -f 'é%g' 9000", "until": "never"}, `^é1\n.*bytes omitted.*é9000\n.*\[the middle.*exit code 0`)
	found := regexp.MustCompile(`(?s)saved in (\S+)\].*\[job (\w+)`).FindStringSubmatch(text)
	c.sh("seq -f 'é%g' 9000 | cmp - " + found[1])

	var got, want strings.Builder
	for n := range 9000 {
		fmt.Fprint(&want, "é", n+1)
	}
	for offset, more := 0, true; more; {
		text := c.ok("job_wait", args{"job": found[2], "offset": offset}, ``)
		body, remarks, _ := strings.Cut(text, "[")
		got.WriteString(strings.ReplaceAll(body, "\n", ""))
		_, err := fmt.Sscanf(remarks, "there is more output; job_wait with offset=%d", &offset)
		more = err == nil
	}
	if got.String() != want.String() {
		c.Errorf("the pages add up to %d bytes, want %d", got.Len(), want.Len())
	}

	job := c.ok("run", args{"command": "read; head -c 9M /dev/zero; echo end", "background": true, "timeout": 0}, runningJob)
	c.ok("job_input", args{"job": job, "input": "\n", "timeout": 0}, ``)
	c.ok("job_wait", args{"job": job}, `ended with exit code 0`)
	c.ok("job_wait", args{"job": job, "offset": 0}, `1.0 MiB before this are gone`)
}

func testTerminal(c client) {
	job := c.ok("run", args{"command": "python3 -q", "tty": true, "until": ">>> "}, `^>>> \n`+runningJob)
	c.ok("job_input", args{"job": job, "input": "6 * 7\n", "until": ">>> "}, `^6 \* 7\n42\n>>> \n\[job \w+ is running on a terminal`)
	c.ok("job_input", args{"job": job, "input": "import time; print('a' + 'sleep'); time.sleep(999)\n", "until": "asleep"}, `asleep`)
	c.ok("job_input", args{"job": job, "input": "\x03", "until": ">>> "}, `KeyboardInterrupt`)
	c.ok("job_input", args{"job": job, "input": "exit(6)\n", "until": "never"}, `ended with exit code 6`)

	job = c.ok("run", args{"command": `read -sp 'Password: ' p </dev/tty; echo "length ${#p}"`, "tty": true}, runningJob)
	c.ok("job_wait", args{"job": job, "offset": 0, "until": "Password"}, `^Password: \n`)
	c.ok("job_input", args{"job": job, "input": "secret\n", "until": "never"}, `^length 6\n`)
}
