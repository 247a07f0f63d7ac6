package hutch_test

import (
	"flag"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// image is where the examples would name python:3.13, or any other.
const image = testenv.Debian

// TestMain gives the examples, which take the defaults, the test engine and a
// state directory of their own. An example cannot skip itself, and each needs an
// engine, so -short leaves them all out.
func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		skip := flag.Lookup("test.skip").Value
		skip.Set(strings.TrimSuffix("^Example|"+skip.String(), "|"))
	}
	home, err := os.MkdirTemp("", "hutch-examples")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(home)
	os.Setenv("HUTCH_HOME", home)
	if endpoint := os.Getenv("HUTCH_TEST_DOCKER"); endpoint != "" {
		os.Setenv("DOCKER_HOST", endpoint)
	}
	m.Run()
}
