//go:build linux

package proc

import (
	"testing"
	"testing/fstest"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func cgroups(own string, files map[string]string) fstest.MapFS {
	root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(own)}}
	for name, text := range files {
		root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestReadLimits(t *testing.T) {
	for name, c := range map[string]struct {
		root fstest.MapFS
		want wire.Limits
	}{
		"version 2": {
			cgroups("0::/\n", map[string]string{"cgroup.procs": "1", "cpu.max": "50000 100000", "memory.max": "4096", "pids.max": "max"}),
			wire.Limits{CPUs: 0.5, Memory: 4096},
		},
		"version 2, with the host's tree": {
			cgroups("0::/a/b\n", map[string]string{"cgroup.procs": "1", "a/pids.max": "10", "a/b/pids.max": "20", "a/b/cpu.max": "max 100000"}),
			wire.Limits{PIDs: 10},
		},
		"version 1": {
			cgroups("3:pids:/docker/x\n2:memory:/docker/x\n", map[string]string{
				"pids/cgroup.procs": "1", "pids/pids.max": "64", "memory/memory.limit_in_bytes": "9223372036854771712",
				"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000",
			}),
			wire.Limits{PIDs: 64},
		},
	} {
		if got := ReadLimits(c.root); got == nil || *got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
	if got := ReadLimits(cgroups("", nil)); got != nil {
		t.Errorf("with no cgroup to see: got %+v", got)
	}
}

func FuzzReadLimits(f *testing.F) {
	f.Add("0::/a/../b\n", "1 0", "max")
	f.Fuzz(func(t *testing.T, own, cpu, memory string) {
		got := ReadLimits(cgroups(own, map[string]string{"cgroup.procs": "1", "cpu.max": cpu, "memory.max": memory}))
		if !(got.CPUs >= 0) || got.Memory < 0 {
			t.Errorf("got %+v", got)
		}
	})
}
