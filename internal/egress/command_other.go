//go:build !unix

package egress

import "os/exec"

func detach(*exec.Cmd) {}
