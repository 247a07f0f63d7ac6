// Package mcptools gives a Go program the tools that "hutch mcp" has, for a sandbox that
// the program has opened: run, job_list, job_wait, job_input, job_kill, session_list,
// session_reset, read_file, write_file and edit_file.
//
// The tools are added to a server of the official MCP SDK, beside any of the program's own.
// Serve that on any transport, or call it in the same process, as the example does. The names
// of the tools and of their arguments keep working in every later release.
package mcptools

import (
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/mcp"
)

// Options say how the tools run commands. The zero value will do.
type Options struct {
	// Session is the shell session that commands run in. The default is "default". Give
	// each conversation its own, or they share a directory and variables.
	Session string
	// Timeout is how long run waits before a command goes on as a job, unless the model
	// says otherwise. The default is 30 seconds, and the most is 50.
	Timeout time.Duration
}

// Add adds the tools to server. They remember how much of each job's output the model has
// read, so use one server for each conversation. Closing box is left to the caller, and makes
// later calls of the tools fail.
func Add(server *sdk.Server, box *hutch.Sandbox, opts Options) {
	mcp.AddTools(server, box, opts.Session, opts.Timeout)
}
