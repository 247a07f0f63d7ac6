package mcp

import (
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
)

// This file is all that a model is told about the tools. The names of tools and
// of their arguments are promised for good.

type runArgs struct {
	Command    string   `json:"command" jsonschema:"The shell script to run. It may have many lines."`
	Timeout    *float64 `json:"timeout,omitempty" jsonschema:"Seconds to wait before the command goes on as a job. It is not killed. Over 50 counts as 50."`
	Cwd        string   `json:"cwd,omitempty" jsonschema:"The directory for this command only. Default: the shell's current one."`
	Stdin      string   `json:"stdin,omitempty" jsonschema:"Text for the command's standard input."`
	Background bool     `json:"background,omitempty" jsonschema:"Start as a job and return after its first output. For servers and watchers; prefer it to &, which loses their output."`
	TTY        bool     `json:"tty,omitempty" jsonschema:"Start as a job on a terminal, and return when it falls quiet. For REPLs, debuggers and prompts; answer with job_input. Full-screen programs are not drawn."`
	Until      string   `json:"until,omitempty" jsonschema:"Start as a job, and return once its output contains this exact text, such as a server's ready message."`
}

type jobArgs struct {
	Job string `json:"job" jsonschema:"The job's id."`
}

type waitArgs struct {
	jobArgs
	Timeout *float64 `json:"timeout,omitempty" jsonschema:"Seconds to wait; 0 reads at once. Default 30; over 50 counts as 50."`
	Until   string   `json:"until,omitempty" jsonschema:"Return as soon as the new output contains this exact text."`
	Offset  *int64   `json:"offset,omitempty" jsonschema:"Read a page from this byte of the output, in place of what is new. 0 is the start; a negative one counts from the end. It waits only if timeout or until is given."`
}

type inputArgs struct {
	jobArgs
	Input      string   `json:"input,omitempty" jsonschema:"The text to send. End it with a newline to press Enter. On a terminal, the character U+0003 is Ctrl-C."`
	CloseStdin bool     `json:"close_stdin,omitempty" jsonschema:"Then end the input (Ctrl-D on a terminal)."`
	Timeout    *float64 `json:"timeout,omitempty" jsonschema:"The most seconds to wait for a response. Default 5, or 30 with until; over 50 counts as 50."`
	Until      string   `json:"until,omitempty" jsonschema:"Wait for this exact text, such as the next prompt, in place of a pause in the output."`
}

type pathArgs struct {
	Path string `json:"path" jsonschema:"A path in the sandbox: absolute, or from the shell's current directory."`
}

type readArgs struct {
	pathArgs
	Offset int `json:"offset,omitempty" jsonschema:"The first line to read, counting from 1."`
	Limit  int `json:"limit,omitempty" jsonschema:"The most lines to read. Default: as many as fit."`
}

type writeArgs struct {
	pathArgs
	Content string `json:"content" jsonschema:"The file's whole content."`
}

type editArgs struct {
	pathArgs
	OldString  string `json:"old_string" jsonschema:"The exact text to replace, with its indentation and without read_file's line numbers."`
	NewString  string `json:"new_string" jsonschema:"The text to put in its place. Empty deletes it."`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"Replace every match. Otherwise there must be exactly one."`
}

func (s *server) addTools(to *sdk.Server) {
	reads := sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
	changes := sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	sets := changes
	sets.IdempotentHint = true
	executes := changes
	executes.OpenWorldHint = new(s.opts.Config.Network != hutch.NetworkNone)

	addTool(s, to, (*call).run, executes, "run", "Run a command",
		"Run a shell command in the sandbox, a Linux container. The shell is bash if the image has it, and keeps its directory, "+
			"variables and functions between calls. Returns stdout and stderr together, and the exit code. Long output is cut to its "+
			"start and end, and the result names a file with all of it. A command still running at its timeout "+
			fmt.Sprintf("(by default %g seconds) ", s.commandWait().Seconds())+
			"goes on as a job: see job_wait and job_kill. The shell keeps no changes that a job makes. Nothing can answer a prompt unless tty is set.")
	addTool(s, to, (*call).listJobs, reads, "job_list", "List jobs",
		"List the sandbox's running and recently ended jobs, newest first, with their ids, states and commands.")
	addTool(s, to, (*call).waitJob, reads, "job_wait", "Wait for a job",
		"Wait for a job to end, and return its state and the output that is new since it was last read. "+
			"If the timeout comes first, the job runs on.")
	addTool(s, to, (*call).inputJob, executes, "job_input", "Send input to a job",
		"Type into a job that was started with tty, or write to the stdin of one started with background. "+
			"Returns the job's new output once it pauses.")
	addTool(s, to, (*call).killJob, sets, "job_kill", "Kill a job",
		"End a job and every process that it started, and return its last output.")
	addTool(s, to, (*call).listSessions, reads, "session_list", "List shell sessions",
		"List the sandbox's shell sessions and their directories. Your commands run in one of them.")
	addTool(s, to, (*call).resetSession, sets, "session_reset", "Reset the shell",
		"Start your shell afresh, forgetting its directory, variables, functions and options. Use it when one of those, such as PATH, is broken. "+
			"Files and jobs are kept.")
	addTool(s, to, (*call).readFile, reads, "read_file", "Read a file",
		"Read a file in the sandbox. Text comes with line numbers, a page at a time. A PNG, JPEG, GIF or WebP file comes as an image. "+
			"Other binary files are only described. A directory is listed.")
	addTool(s, to, (*call).writeFile, sets, "write_file", "Write a file",
		"Create or overwrite a text file in the sandbox. Parent directories are made, and a file that exists keeps its mode. "+
			"To change part of a file, use edit_file.")
	addTool(s, to, (*call).editFile, changes, "edit_file", "Edit a file",
		"Replace exact text in a file in the sandbox. old_string must match once, unless replace_all is set. "+
			"The file keeps its line endings, encoding and mode.")
}
