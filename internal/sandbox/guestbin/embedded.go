//go:build embedguest

package guestbin

import "embed"

//go:embed embedded
var programs embed.FS

func embedded(arch string) []byte {
	program, _ := programs.ReadFile("embedded/" + FileName(arch))
	return program
}
