// Generate writes the guests that a build with the tag embedguest holds. Run it
// from the module's root.
package main

import (
	"context"
	"log"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/host/home"
	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
)

func main() {
	for _, arch := range guestbin.Arches {
		program, err := guestbin.Build(context.Background(), arch)
		if err == nil {
			err = home.WriteFile(filepath.Join("internal/sandbox/guestbin/embedded", guestbin.FileName(arch)), program)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
