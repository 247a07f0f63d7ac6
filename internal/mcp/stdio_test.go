package mcp

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch"
)

const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`

func TestBadLinesEndNothing(t *testing.T) {
	t.Parallel()
	in, send := io.Pipe()
	received, out := io.Pipe()
	s := newServer(t.Context(), Options{Config: hutch.Config{Endpoint: "unix://" + t.TempDir() + "/none", Home: t.TempDir()}})
	served := make(chan error)
	go func() { served <- s.serve(newLineFilter(in, out).transport()) }()
	replies := bufio.NewScanner(received)
	for _, c := range [][2]string{
		{"text", `-32700`},
		{ping[:20], `-32700`},
		{"{}", `-32600`},
		{"[]", `-32600`},
		{"[" + ping + ",1]", `-32600`},
		{strings.Repeat(" ", maxMessage) + ping, `over 16.0 MiB`},
		{"\n\uFEFF" + ping + " \r", `"id":1,"result"`},
	} {
		if io.WriteString(send, c[0]+"\n"); !replies.Scan() || !strings.Contains(replies.Text(), c[1]) {
			t.Errorf("%.50q got %s", c[0], replies.Text())
		}
	}
	send.Close()
	if err := <-served; err != nil {
		t.Error(err)
	}
}

// FuzzLineFilter checks that each line is passed on or answered, and spoils no other.
func FuzzLineFilter(f *testing.F) {
	f.Add("\uFEFF" + ping + "\r\n\n{\n[" + ping + "]\nnull")
	f.Fuzz(func(t *testing.T, text string) {
		var refusals strings.Builder
		passed, err := io.ReadAll(newLineFilter(strings.NewReader(text+"\n"+ping), &refusals))
		if err != nil || !strings.HasSuffix(string(passed), ping+"\n") {
			t.Fatalf("got %q, %v", passed, err)
		}
		left := 1
		for line := range strings.Lines(text) {
			if strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF")) != "" {
				left++
			}
		}
		for line := range strings.Lines(string(passed) + refusals.String()) {
			if left--; !json.Valid([]byte(line)) {
				t.Errorf("got %q", line)
			}
		}
		if left != 0 {
			t.Errorf("%d lines are unaccounted for", left)
		}
	})
}
