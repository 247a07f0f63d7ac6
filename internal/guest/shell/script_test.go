package shell

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestRestorePath(t *testing.T) {
	for _, c := range []struct{ image, profiles, want string }{
		{"/opt/y:/usr/bin:/bin", "/opt/x:/usr/local/bin:/usr/bin:/bin", "/opt/x:/opt/y:/usr/local/bin:/usr/bin:/bin"},
		{"/conda/bin:/usr/bin", "/conda/envs/a/bin:/conda/bin:/usr/bin", "/conda/envs/a/bin:/conda/bin:/usr/bin"},
		{"/opt/y:/usr/bin", "/usr/bin:/opt/y", "/usr/bin:/opt/y"},
		{"/usr/local/bin:/opt/z:/usr/bin:/last", "/usr/local/bin:/usr/bin:/usr/games", "/usr/local/bin:/opt/z:/usr/bin:/last:/usr/games"},
		{"/a b:/*::/bin", "/bin", "/a b:/*:/bin"},
		{"/a:/bin", "", "/a:/bin"},
		{"/a", "/x", "/x:/a"},
	} {
		for _, shell := range []string{"sh", "bash"} {
			script := "PATH=" + Quote(c.profiles) + " __hutch_path=" + Quote(c.image) + "\n" + RestorePath + "\n" + `printf %s "$PATH"`
			if got, err := exec.Command(shell, "-euc", script).CombinedOutput(); string(got) != c.want || err != nil {
				t.Errorf("%s, with %q from the image and %q from the profiles: got %q, %v; want %q", shell, c.image, c.profiles, got, err, c.want)
			}
		}
	}
}

// No test image has bash 4.2, which gives up on a whole file at the first syntax that it does not know.
func TestPreludeKeepsNewerSyntaxInsideEval(t *testing.T) {
	newer := regexp.MustCompile(`\[\[[^]]* -R |\$\{[^}]*@[A-Za-z]\}`)
	for line := range strings.Lines(bashPrelude) {
		if outside, _, _ := strings.Cut(line, "builtin eval "); newer.MatchString(outside) {
			t.Errorf("bash 4.2 cannot read this: %s", line)
		}
	}
}
