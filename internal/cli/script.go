package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// maxScript is the library's limit on a command.
const maxScript = 16 << 20

// readCommand finds the script or the argv.
func (e *execution) readCommand(cmd *cobra.Command, args []string) (err error) {
	hutch := cmd.CommandPath()
	switch dash := cmd.ArgsLenAtDash(); {
	case e.file != "" && len(args) > 0:
		return errors.New("there is both --file and a command; give one of them")
	case e.file != "":
		e.Script, err = readScript(cmd.Context(), e.file)
	case len(args) == 0:
		return fmt.Errorf("there is no command to run; write %s 'SCRIPT' or %[1]s -- PROGRAM ARGS", hutch)
	case dash == 0:
		e.Argv = args
	case dash > 0:
		return fmt.Errorf("%.40q comes before --, where only flags can be; hutch exec names a sandbox with -n, and --image names an image", args[0])
	case len(args) > 1:
		return fmt.Errorf("the command is %d words and must be one; quote it, as in %s 'ls -l', or put -- before it, as in %[2]s -- ls -l", len(args), hutch)
	default:
		e.Script = args[0]
	}
	return err
}

// readScript reads a file however an editor saved it.
func readScript(ctx context.Context, path string) (string, error) {
	var r io.Reader
	if path == "-" {
		r, path = stdin(ctx), "stdin"
	} else {
		f, err := os.Open(path)
		if err != nil {
			return "", fmt.Errorf("cannot read the script: %w; --file names a file on the host", err)
		}
		defer f.Close()
		r = f
	}
	data, err := io.ReadAll(io.LimitReader(r, maxScript+1))
	if err != nil {
		return "", fmt.Errorf("cannot read the script: %w", err)
	} else if len(data) > maxScript {
		return "", fmt.Errorf("the script in %s is over the limit of %d MiB; copy it in with hutch cp, and run it there", path, maxScript>>20)
	}
	script, err := home.DecodeText(data)
	if err != nil {
		return "", fmt.Errorf("the script in %s is %w", path, err)
	}
	return script, nil
}
