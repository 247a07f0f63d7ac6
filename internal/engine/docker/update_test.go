package docker

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

// inForce prints the CPU quota, memory, memory with swap, and processes, on
// either version of cgroups. A zero is no limit.
const inForce = `
	cd /sys/fs/cgroup
	n() { set -- $(cat "$1" 2>/dev/null); case $1 in ""|max|-1|????????????????*) echo 0;; *) echo $1;; esac; }
	if [ -e cgroup.controllers ]; then
		echo $(n cpu.max) $(n memory.max) $(($(n memory.max) + $(n memory.swap.max))) $(n pids.max)
	else
		echo $(n cpu/cpu.cfs_quota_us) $(n memory/memory.limit_in_bytes) $(n memory/memory.memsw.limit_in_bytes) $(n pids/pids.max)
	fi`

func TestUpdate(t *testing.T) {
	onEach(t, func(r rig) {
		first := engine.Limits{CPUs: 0.5, Memory: 128 << 20, PIDs: 100}
		spec := sleeper()
		if !r.facts.MemoryLimit {
			id := r.start(spec)
			r.is(r.Update(r.ctx, id, first), engine.ErrUnsupported)
			r.ok(r.Update(r.ctx, id, engine.Limits{}))
			return
		}
		spec.Limits = first
		id := r.start(spec)
		holds := func(want engine.Limits) {
			r.Helper()
			if got := r.find(id).Limits; got != want {
				r.Errorf("found %+v, want %+v", got, want)
			}
			r.expect(id, inForce, fmt.Sprint(cpuQuota(want.CPUs), want.Memory, want.Memory, want.PIDs))
		}
		holds(first)
		for _, limits := range []engine.Limits{{CPUs: 1.15, Memory: 512 << 20, PIDs: 200}, {CPUs: 0.25, Memory: 64 << 20, PIDs: 50}, {}, first} {
			r.ok(r.Update(r.ctx, id, limits))
			holds(limits)
		}

		// A change outlasts a stop, and can be made during one.
		for _, limits := range []engine.Limits{{Memory: 96 << 20}, {CPUs: 1, PIDs: 70}} {
			if limits.Memory > 0 {
				r.ok(r.Update(r.ctx, id, limits))
			}
			r.ok(r.Stop(r.ctx, id, 0))
			r.ok(r.Update(r.ctx, id, limits))
			r.ok(r.Start(r.ctx, spec.Name))
			holds(limits)
		}

		r.ok(r.Remove(r.ctx, id, true))
		if left, err := r.remembered(r.ctx, id); left != nil || err != nil {
			r.Errorf("the record of its limits outlived the container: %v, %v", left, err)
		}
	})
}

func TestMemoryIsNotLoweredBelowWhatIsInUse(t *testing.T) {
	onEach(t, func(r rig) {
		if !r.facts.MemoryLimit {
			r.Skip("the engine cannot limit memory")
		}
		spec := sleeper()
		spec.Limits, spec.ShmSize = engine.Limits{Memory: 256 << 20}, 128<<20
		id := r.start(spec)
		r.sh(id, "head -c 100000000 /dev/zero >/dev/shm/held")
		lower := engine.Limits{CPUs: 0.5, Memory: 64 << 20, PIDs: 50}
		wantError(r, r.Update(r.ctx, id, lower), "more memory than the new limit")
		if c := r.find(id); c.State != engine.Running || c.Limits != spec.Limits {
			r.Errorf("after the refusal, the container is %s with %+v", c.State, c.Limits)
		}
		r.expect(id, inForce, fmt.Sprint(0, 256<<20, 256<<20, 0))

		r.sh(id, "rm /dev/shm/held")
		r.ok(r.Update(r.ctx, id, lower))
		r.expect(id, inForce, fmt.Sprint(cpuQuota(0.5), 64<<20, 64<<20, 50))
	})
}

func TestUpdateKeepsSwapAllowance(t *testing.T) {
	onEach(t, func(r rig) {
		if !r.facts.SwapLimit {
			r.Skip("the engine cannot limit swap")
		}
		spec := sleeper()
		spec.Limits.Memory, spec.MemorySwap, spec.ShmSize = 128<<20, 160<<20, 128<<20
		id := r.start(spec)
		r.ok(r.Update(r.ctx, id, engine.Limits{Memory: 256 << 20}))
		r.expect(id, inForce, fmt.Sprint(0, 256<<20, 288<<20, 0))
	})
}

func TestGVisor(t *testing.T) {
	t.Parallel()
	for _, env := range testenv.Engines(t) {
		if env.Runtime == "" {
			continue
		}
		r := newRig(t, env)
		spec := sleeper()
		spec.Runtime, spec.Limits = env.Runtime, engine.Limits{Memory: 512 << 20}
		id := r.start(spec)
		r.expect(id, "dmesg | grep -c 'Starting gVisor'", "1")
		if out, err := r.run(id, "", "/absent"); out != "" || err == nil {
			t.Errorf("a missing program gave the output %q and the error %v", out, err)
		}
		// Only recent versions can change limits.
		want := engine.Limits{Memory: 1 << 30}
		if err := r.Update(r.ctx, id, want); err != nil {
			r.is(err, engine.ErrUnsupported)
			want = spec.Limits
		}
		if c := r.find(id); c.Limits != want || c.Runtime != env.Runtime || !slices.Contains(r.facts.Runtimes, env.Runtime) {
			t.Errorf("found %+v on %+v", c, r.facts)
		}
	}
}
