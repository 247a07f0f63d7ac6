package mcp

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
)

func decoded[Args any](text string) (got Args, err error) {
	err = decodeArguments("tool", argumentSchema[Args](), json.RawMessage(text), &got)
	return got, err
}

func wantArguments[Args any](t *testing.T, text string, want Args) {
	t.Helper()
	if got, err := decoded[Args](text); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, %v; want %+v", text, got, err, want)
	}
}

func TestArgumentsOfTheWrongTypeAreTaken(t *testing.T) {
	wantArguments(t, `{"command": "ls", "timeout": "20", "background": "false", "tty": "True"}`,
		runArgs{Command: "ls", Timeout: new(20.0), TTY: true})
	wantArguments(t, `{"command": true, "timeout": " 0.5 ", "background": 1, "stdin": 1.50}`,
		runArgs{Command: "true", Timeout: new(0.5), Background: true, Stdin: "1.50"})
	wantArguments(t, `{"command": " ", "timeout": "", "tty": "", "cwd": null, "unknown": null}`, runArgs{Command: " "})
	wantArguments(t, `{"path": "a", "offset": "3", "limit": 2.0}`, readArgs{pathArgs{"a"}, 3, 2})
	wantArguments(t, `{"job": 23456723, "offset": "-100"}`, waitArgs{jobArgs: jobArgs{"23456723"}, Offset: new(int64(-100))})
	wantArguments(t, `{"path": "a", "content": ""}`, writeArgs{pathArgs{"a"}, ""})
	wantArguments(t, ``, struct{}{})
	wantArguments(t, `null`, struct{}{})
}

func TestBadArgumentsGetASentence(t *testing.T) {
	t.Parallel()
	// The answers do not wait for a sandbox, so they need no engine.
	c := connect(t, Options{Config: hutch.Config{Endpoint: "unix://" + t.TempDir() + "/none", Home: t.TempDir()}})
	c.fails("run", args{"cmd": "ls"}, `^Error: there is no argument "cmd"; did you mean command\? run takes command \(required\), timeout, cwd,`)
	c.fails("run", args{"comand": "ls"}, `did you mean command\?`)
	c.fails("run", args{"command": "ls", "workdir": "/"}, `did you mean cwd\?`)
	c.fails("run", args{"command": "ls", "run_in_background": true}, `did you mean background\?`)
	c.fails("run", args{"command": "ls", "description": "list"}, `no argument "description"\. run takes command`)
	c.fails("read_file", args{"file_path": "a"}, `did you mean path\?`)
	c.fails("edit_file", args{"path": "a", "old_str": "a", "new_str": "b"}, `"new_str"; did you mean new_string\?`)
	c.fails("job_kill", args{"jobId": "a"}, `did you mean job\?`)
	c.fails("job_list", args{"all": true}, `job_list takes no arguments\.$`)
	c.fails("write_file", args{"path": "a"}, `content is missing\.`)
	c.fails("run", args{"command": []string{"ls"}}, `command must be a string\.`)
	c.fails("run", args{"command": "ls", "timeout": "2m"}, `timeout must be a number, with no unit\. Seconds`)
	c.fails("run", args{"command": "ls", "timeout": "NaN"}, `timeout must be a number`)
	c.fails("run", args{"command": "ls", "tty": "maybe"}, `tty must be true or false\.`)
	c.fails("read_file", args{"path": "a", "limit": 1.5}, `limit must be a whole number\.`)
	c.fails("read_file", args{"path": "a", "limit": 1e30}, `limit must be a whole number\.`)
}

// FuzzArguments checks that no error is left to the JSON decoder's wording.
func FuzzArguments(f *testing.F) {
	f.Add(`{"job": "a", "offset": "9223372036854775807", "timeout": "1e999"}`)
	f.Add(`["a"]`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := decoded[waitArgs](text); err != nil && strings.HasPrefix(err.Error(), "json:") {
			t.Errorf("%s: %v", text, err)
		}
	})
}
