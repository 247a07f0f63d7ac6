package testenv

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Derive returns a new image that is base with Dockerfile instructions applied,
// such as `USER nobody` or `ENTRYPOINT ["/bin/false"]`. It is removed when the
// test ends.
func (e Engine) Derive(t testing.TB, base string, changes ...string) string {
	t.Helper()
	id := randomID()
	image := "hutch-test:derived-" + id
	// The label gives each image an ID of its own.
	changes = append([]string{"LABEL hutch-test=" + id}, changes...)
	if e.Podman {
		e.build(t, image, base, changes)
	} else {
		e.commit(t, image, base, changes)
	}
	t.Cleanup(func() {
		if _, err := e.TryCLI("rmi", "--force", image); err != nil {
			t.Logf("image left behind: %v", err)
		}
	})
	return image
}

func (e Engine) commit(t testing.TB, image, base string, changes []string) {
	t.Helper()
	container := e.CLI(t, "create", base)
	defer e.CLI(t, "rm", container)
	args := []string{"commit"}
	for _, change := range changes {
		args = append(args, "--change", change)
	}
	e.CLI(t, append(args, container, image)...)
}

// build is slower than commit, but Podman 4 cannot read the commit request of a
// recent docker client.
func (e Engine) build(t testing.TB, image, base string, changes []string) {
	t.Helper()
	dir := t.TempDir()
	dockerfile := "FROM " + base + "\n" + strings.Join(changes, "\n") + "\n"
	if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := run(append(e.env(), "DOCKER_BUILDKIT=0"), "docker", "build", "--quiet", "--tag", image, dir); err != nil {
		t.Fatal(err)
	}
}

func randomID() string { return strings.ToLower(rand.Text()[:10]) }
