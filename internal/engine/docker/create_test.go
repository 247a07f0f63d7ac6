package docker

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/moby/moby/client"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
	"github.com/hutch-sandbox/hutch/internal/test/testenv"
)

func TestHardening(t *testing.T) {
	onEach(t, func(r rig) {
		spec := sleeper()
		spec.CapDrop, spec.CapAdd = []string{"ALL"}, []string{"CHOWN", "DAC_OVERRIDE"}
		spec.SecurityOpt = []string{"no-new-privileges"}
		spec.Sysctls = map[string]string{"net.ipv4.ip_unprivileged_port_start": "80"}
		spec.DNS, spec.Hostname, spec.ShmSize = []string{"127.0.0.1"}, "box", 32<<20
		spec.Env = []string{"A=first", "B=x=y\nz", "A=last"}
		spec.Mounts = []engine.Mount{
			{Kind: engine.Tmpfs, Target: "/x", Options: []string{"exec", "nosuid", "size=8m"}},
			{Kind: engine.Tmpfs, Target: "/plain"},
			{Kind: engine.Tmpfs, Target: "/ro", ReadOnly: true, Options: []string{"exec", "noexec", "suid"}},
		}
		id := r.start(spec)
		r.expect(id, `
			awk '/^(CapBnd|NoNewPrivs|Seccomp):/ {print $2}' /proc/1/status
			cat /proc/sys/net/ipv4/ip_unprivileged_port_start
			grep ^nameserver /etc/resolv.conf; hostname; ls /sys/class/net; pwd
			tr '\0' '\n' </proc/1/environ | grep ^A=; echo "$B"
			for m in /x /plain /ro /dev/shm; do
				echo $m $(grep " $m " /proc/mounts | tr ', ' '\n\n' | grep -E '^(ro|noexec|nosuid|nodev|size=.*)$')
			done`,
			"0000000000000003\n1\n2\n80\nnameserver 127.0.0.1\nbox\nlo\n/\nA=last\nx=y\nz\n"+
				"/x nosuid nodev size=8192k\n/plain nosuid nodev noexec\n/ro ro nodev noexec\n/dev/shm nosuid nodev noexec size=32768k")
		c := r.find(id)
		if x := c.Mounts[len(c.Mounts)-1]; len(c.Mounts) != 3 || x.Kind != engine.Tmpfs || x.Target != "/x" || !slices.Contains(x.Options, "size=8m") || !c.Mounts[1].ReadOnly || c.ShmSize != 32<<20 {
			r.Errorf("found %+v", c)
		}
	})
}

func TestTmpfsStartsEmptyAndCanBelongToTheUser(t *testing.T) {
	onEach(t, func(r rig) {
		spec := sleeper()
		spec.Image, spec.User = testenv.Debian, "1234:1235"
		spec.Mounts = []engine.Mount{{Kind: engine.Tmpfs, Target: "/root", Options: []string{"uid=1234", "gid=1235"}}}
		r.expect(r.start(spec), "ls -A /root; stat -c %u:%g /root; touch /root/mine", "1234:1235")
	})
}

func TestEntrypointIsReplaced(t *testing.T) {
	onEach(t, func(r rig) {
		spec := sleeper()
		spec.Image, spec.Entrypoint, spec.Cmd = testenv.S6, nil, []string{"sleep", "600"}
		r.expect(r.start(spec), `tr '\0' ' ' </proc/1/cmdline`, "sleep 600")
	})
}

func TestMounts(t *testing.T) {
	onEach(t, func(r rig) {
		source, volume := filepath.Join(testenv.TempDir(r), `a:b,ro "c"`), unique()
		r.ok(os.Mkdir(source, 0o755))
		r.ok(os.WriteFile(filepath.Join(source, "f"), []byte("seen\n"), 0o644))
		spec := sleeper()
		spec.Mounts = []engine.Mount{
			{Kind: engine.Volume, Target: "/anonymous"},
			{Kind: engine.Bind, Source: source, Target: "/d:e,f", ReadOnly: true, Options: []string{"z", "cached"}},
			{Kind: engine.Volume, Source: volume, Target: "/named", Options: []string{"nocopy"}},
			{Kind: engine.Bind, Source: filepath.Join(source, "f"), Target: "/one", Options: []string{"Z", "rprivate"}},
		}
		r.Cleanup(func() { r.ok(r.RemoveVolume(context.Background(), volume)) })
		id := r.start(spec)
		r.expect(id, "cat /d:e,f/f /one; touch /named/x /anonymous/x; touch /d:e,f/g 2>&1 | grep -o Read-only", "seen\nseen\nRead-only")
		found := r.find(id).Mounts
		for i, want := range spec.Mounts {
			if got := found[i]; got.Kind != want.Kind || got.Target != want.Target || got.ReadOnly != want.ReadOnly || i > 0 && got.Source != want.Source {
				r.Errorf("found %+v, want %+v", got, want)
			}
		}
		r.is(r.RemoveVolume(r.ctx, volume), engine.ErrConflict)

		// A source that has gone is not made again, for an old container or a new one.
		r.ok(r.Stop(r.ctx, id, 0))
		r.ok(os.RemoveAll(source))
		r.is(r.Start(r.ctx, id), engine.ErrNoSource)
		spec.Name, spec.Mounts = unique(), spec.Mounts[1:2]
		_, err := r.Create(r.ctx, spec)
		r.is(err, engine.ErrNoSource)
		if _, err := os.Stat(source); !errors.Is(err, fs.ErrNotExist) {
			r.Errorf("the source was created: %v", err)
		}

		r.ok(r.Remove(r.ctx, id, true))
		for name, want := range map[string]error{found[0].Source: engine.ErrNotFound, volume: nil} {
			_, err := r.api.VolumeInspect(r.ctx, name, client.VolumeInspectOptions{})
			r.is(r.translate(r.ctx, err), want)
		}
	})
}

func TestCreateRefusals(t *testing.T) {
	onEach(t, func(r rig) {
		spec := sleeper()
		spec.Image = "hutch-test:absent"
		_, err := r.Create(r.ctx, spec)
		r.is(err, engine.ErrNotFound)

		spec.Image, spec.Runtime = busybox, "absent"
		_, err = r.Create(r.ctx, spec)
		wantError(r, err, "absent")

		spec.Runtime, spec.Disk = "", 10<<30
		if id, err := r.Create(r.ctx, spec); err == nil {
			if disk := r.find(id).Disk; !r.facts.DiskQuota || disk != spec.Disk {
				r.Errorf("a quota of %d, on an engine with %+v", disk, r.facts)
			}
			r.ok(r.Remove(r.ctx, id, true))
		} else {
			r.is(err, engine.ErrNoQuota)
		}
		_, err = r.Find(r.ctx, spec.Name)
		r.is(err, engine.ErrNotFound)
	})
}

func TestExtraFlagsTakeEffect(t *testing.T) {
	onEach(t, func(r rig) {
		dir := testenv.TempDir(r)
		profile := `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["sync"], "action": "SCMP_ACT_KILL_PROCESS"}]}`
		r.ok(os.WriteFile(filepath.Join(dir, "seccomp.json"), []byte(profile), 0o644))
		spec := sleeper()
		spec.Network = ""
		r.ok(runflags.Apply(&spec, []string{
			"--read-only", "--init", "--user=7:8", "--group-add=9", "--ulimit=nofile=100:200", "--ulimit=nproc=8000:9000", "--add-host=db=192.0.2.1",
			"--dns=192.0.2.53", "--dns-search=example.test", "--dns-option=ndots:3", "--device=/dev/zero:/dev/nought", "--ipc=private", "--uts=private",
			"--security-opt=seccomp=seccomp.json", "--security-opt=systempaths=unconfined", "-p127.0.0.1::8080",
		}, runflags.Host{Dir: dir}))
		id := r.start(spec)
		r.expect(id, `
			grep -c ' / [a-z.-]* ro,' /proc/mounts; grep -c init /proc/1/cmdline; id -u; id -G; ulimit -Hn; ulimit -Su
			awk '$2 == "db" {print $1}' /etc/hosts; grep -E '^[a-z].*(192.0.2|example|ndots)' /etc/resolv.conf | sort
			head -c 3 /dev/nought | wc -c; grep -c ' /proc/sys ' /proc/mounts; (/bin/sync; echo $?) 2>/dev/null`,
			"1\n1\n7\n8 9\n200\n8000\n192.0.2.1\nnameserver 192.0.2.53\noptions ndots:3\nsearch example.test\n3\n0\n159")
		var ports struct {
			NetworkSettings struct {
				Ports map[string][]struct{ HostIP, HostPort string }
			}
		}
		r.ok(r.call(r.ctx, "GET", r.containerPath(id)+"/json", nil, &ports))
		if got := ports.NetworkSettings.Ports["8080/tcp"]; len(got) != 1 || got[0].HostIP != "127.0.0.1" || got[0].HostPort == "" {
			r.Errorf("published %+v", ports)
		}
	})
}

func TestARemappedRootOwnsItsVolumesButNotTheHostsFiles(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.StartRemapped(t).Engine)
	if !r.facts.Remapped || newRig(t, testenv.Docker(t)).facts.Remapped {
		t.Errorf("only the private engine is remapped, and it says %+v", r.facts)
	}
	dir := testenv.TempDir(t)
	check(t, os.Chmod(dir, 0o755))
	spec := sleeper()
	spec.Mounts = []engine.Mount{{Kind: engine.Bind, Source: dir, Target: "/host"}, {Kind: engine.Volume, Source: unique(), Target: "/volume"}}
	id := r.start(spec)
	r.ok(r.CopyIn(r.ctx, id, "/volume", archive(file{"copied", 0o600, "x"})))
	r.expect(id, "touch /volume/made; stat -c %u /volume/*; touch /host/made", "0\n0\ntouch: /host/made: Permission denied")
}
