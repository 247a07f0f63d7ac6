// Get prints the guest that its build holds.
package main

import (
	"context"
	"log"
	"os"
	"runtime"

	"github.com/hutch-sandbox/hutch/internal/sandbox/guestbin"
)

func main() {
	program, err := guestbin.Source{}.Get(context.Background(), runtime.GOARCH)
	if err != nil {
		log.Fatal(err)
	}
	os.Stdout.Write(program)
}
