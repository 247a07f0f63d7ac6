package conformance

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/internal/test/testbox"
)

func testOutput(t *testing.T, box *hutch.Sandbox) {
	each(t, box, "merged in true order", func(t *testing.T, s *hutch.Session, _ string) {
		res := exec(t, s, hutch.Command{Script: "for i in {1..200}; do echo o; echo e >&2; done", MergeOutput: true})
		equal(t, "stdout", res.Stdout, strings.Repeat("o\ne\n", 200))
		equal(t, "stderr", res.Stderr, "")
	})
	each(t, box, "captured output is bounded", func(t *testing.T, s *hutch.Session, _ string) {
		res := exec(t, s, hutch.Command{Script: "printf START; yes €€€ | head -c 3000000; printf END; echo small >&2", MaxOutput: 1000, SaveOutput: true})
		if !res.Truncated || res.StdoutSize != 3000008 || len(res.Stdout) > 1000 || !utf8.ValidString(res.Stdout) ||
			!strings.HasPrefix(res.Stdout, "START€") || !strings.HasSuffix(res.Stdout, "€\nEND") || res.Stderr != "small\n" {
			t.Errorf("got %+v", res)
		}
		testbox.Want(t, s, "wc -c <"+res.OutputFile, "3000014")
		res = exec(t, s, hutch.Command{Script: "head -c 1000 /dev/zero", MaxOutput: 1000, SaveOutput: true})
		if res.Truncated || len(res.Stdout) != 1000 || res.OutputFile != "" {
			t.Errorf("output that just fits: %+v", res)
		}
	})
	each(t, box, "streamed output is exact, and waits for its reader", func(t *testing.T, s *hutch.Session, dir string) {
		hash, first := sha256.New(), true
		res := exec(t, s, hutch.Command{
			Script: "head -c 20000000 /dev/urandom >data; cat data; touch sent; sha256sum <data >&2; rm data",
			Stdout: writerFunc(func(p []byte) (int, error) {
				if first {
					// Other commands go on meanwhile.
					first = false
					testbox.Want(t, s, "sleep 0.5; ls", "data")
				}
				return hash.Write(p)
			}),
		})
		equal(t, "sum", res.Stderr, fmt.Sprintf("%x  -\n", hash.Sum(nil)))
		equal(t, "size", res.StdoutSize, 20000000)
	})
	each(t, box, "a reader that fails ends the command", func(t *testing.T, s *hutch.Session, _ string) {
		full := errors.New("full")
		_, err := s.Exec(t.Context(), hutch.Command{Script: "yes 4201", Stdout: writerFunc(func([]byte) (int, error) { return 0, full })})
		equal(t, "error", errors.Is(err, full), true)
		testbox.Want(t, s, "pgrep -fc '^yes 4201' || true", "0")
	})
	each(t, box, "a flood in the background does not hold the call", func(t *testing.T, s *hutch.Session, _ string) {
		equal(t, "exit", exec(t, s, hutch.Command{Script: "yes & FLOOD=$!; sleep 0.05"}).ExitCode, 0)
		testbox.Want(t, s, "kill $FLOOD && echo ended", "ended")
	})
}
