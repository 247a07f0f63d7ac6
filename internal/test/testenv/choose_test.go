package testenv

import (
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	docker := map[string]string{"HUTCH_TEST_DOCKER": "unix:///d"}
	several := map[string]string{"HUTCH_TEST_DOCKER": "unix:///d", "HUTCH_TEST_PODMAN": "unix:///p", "HUTCH_TEST_GVISOR": "runsc"}
	for _, c := range []struct {
		env             map[string]string
		list, want, err string
	}{
		{env: nil, err: "run make test"},
		{env: docker, want: "docker"},
		{env: docker, list: "docker,gvisor", err: `"gvisor" is required`},
		{env: several, want: "docker podman gvisor"},
		{env: several, list: "gvisor, podman", want: "gvisor podman"},
		{env: several, list: "podmna", err: `"podmna" is required`},
	} {
		engines, err := choose(func(k string) string { return c.env[k] }, c.list)
		var names []string
		for _, e := range engines {
			names = append(names, e.Name)
		}
		got := strings.Join(names, " ")
		if got != c.want || (err != nil) != (c.err != "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("choose(%v, %q) = %q, %v; want %q, %q", c.env, c.list, got, err, c.want, c.err)
		}
	}
}

func TestPingFailsWithoutEngine(t *testing.T) {
	if err := (Engine{Endpoint: "unix://" + TempDir(t) + "/sock"}).ping(); err == nil {
		t.Error("a missing socket answered")
	}
}
