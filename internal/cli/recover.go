package cli

import (
	"context"
	"io"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/project"
	"github.com/hutch-sandbox/hutch/internal/sandbox"
)

const recoverName = "recover-apply"

// guardApply starts a process that undoes an apply at once if this one is killed in the middle
// of it. Otherwise the user's tree would stay half changed until the project is next opened, as it
// does if that process cannot be started. release ends it.
func guardApply(box *hutch.Sandbox) (release func()) {
	program, err := os.Executable()
	p, projectErr := (*sandbox.Handle)(box).Project(context.Background())
	if err != nil || projectErr != nil || p.Live {
		return func() {}
	}
	cmd := exec.Command(program, recoverName, p.Dir, p.Store)
	detach(cmd)
	alive, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return func() {}
	}
	return func() {
		alive.Close()
		cmd.Wait()
	}
}

// recoverCommand is guardApply's process. Its stdin ends when its parent does.
func recoverCommand() *cobra.Command {
	return &cobra.Command{
		Use:    recoverName + " DIR STORE",
		Hidden: true,
		Args:   takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			io.Copy(io.Discard, os.Stdin)
			return (&project.Project{Dir: args[0], Store: args[1]}).Recover(cmd.Context())
		},
	}
}
