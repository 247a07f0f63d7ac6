package runflags_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/engine"
	"github.com/hutch-sandbox/hutch/internal/sandbox/runflags"
)

func testHost(t testing.TB) runflags.Host {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"vars":    "\xef\xbb\xbfA=\"quoted\" \r\n\r\n  # comment\r\n  TOKEN\r\nABSENT\r\nB=x=y",
		"spaced":  "A=1\nexport B=hunter2\n",
		"utf16":   "\xff\xfeA\x00=\x00hunter2",
		"profile": "{\n \"defaultAction\": \"SCMP_ACT_ALLOW\"\n}\n",
		"empty":   "",
		"huge":    strings.Repeat("A=hunter2\n", 110_000),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return runflags.Host{Home: "/home/me", Dir: dir, LookupEnv: func(name string) (string, bool) { return "hunter2", name == "TOKEN" }}
}

func hardened() engine.Spec {
	return engine.Spec{
		Labels: map[string]string{"hutch.name": "x"}, Env: []string{"A=0"}, Network: "bridge", ShmSize: 1 << 30,
		Limits:  engine.Limits{PIDs: 2048},
		CapDrop: []string{"ALL"}, CapAdd: []string{"CHOWN", "SETUID"}, SecurityOpt: []string{"no-new-privileges"},
		Mounts: []engine.Mount{{Kind: engine.Tmpfs, Target: "/tmp"}, {Kind: engine.Tmpfs, Target: "/run"}},
	}
}

func TestApply(t *testing.T) {
	host := testHost(t)
	type spec = engine.Spec
	for _, c := range []struct {
		spellings []string
		change    func(*spec)
	}{
		{[]string{"", "-d", "-it", "--detach=false --tty -q", "--privileged=false", "-e ABSENT"}, func(*spec) {}},
		{[]string{"-e X=1", "-eX=1", "-e=X=1", "-ite X=1", "-diteX=1", "--env X=1", "--env=X=1"}, func(s *spec) { s.Env = append(s.Env, "X=1") }},
		{[]string{"-e A=last --env-file vars", "--env-file=./vars -eA=last"}, func(s *spec) {
			s.Env = append(s.Env, `A="quoted" `, "TOKEN=hunter2", "B=x=y", "A=last")
		}},
		{[]string{"-v ~/t:/tmp/:ro", "--volume=/home/me/t:/tmp:ro", "--tmpfs /tmp --mount type=bind,src=~/t,dst=/tmp,readonly"}, func(s *spec) {
			s.Mounts = []engine.Mount{s.Mounts[1], {Kind: engine.Bind, Source: "/home/me/t", Target: "/tmp", ReadOnly: true}}
		}},
		{[]string{"--tmpfs /run:rw,exec,size=1.5k,mode=700", "--mount type=tmpfs,target=/run,exec,tmpfs-size=1536,tmpfs-mode=700"}, func(s *spec) {
			s.Mounts[1].Options = []string{"exec", "size=1536", "mode=700"}
		}},
		{[]string{"--network none", "--net=none", "--network=name=none --net none"}, func(s *spec) { s.Network = "none" }},
		{[]string{"-p [::1]:80-81:90-91/udp -p7"}, func(s *spec) {
			s.Ports = []engine.Port{
				{HostIP: "::1", HostPort: "80", Container: 90, Protocol: "udp"}, {HostIP: "::1", HostPort: "81", Container: 91, Protocol: "udp"},
				{Container: 7, Protocol: "tcp"},
			}
		}},
		{[]string{"--add-host db=host-gateway --dns 192.0.2.1 --dns-search a.test --dns-opt ndots:2 -h box"}, func(s *spec) {
			s.ExtraHosts, s.DNS, s.DNSSearch, s.DNSOptions, s.Hostname = []string{"db:host-gateway"}, []string{"192.0.2.1"}, []string{"a.test"}, []string{"ndots:2"}, "box"
		}},
		{[]string{`--gpus all --gpus "device=0,2"`}, func(s *spec) {
			s.GPUs = []engine.GPURequest{{Count: -1, Capabilities: []string{"gpu"}}, {IDs: []string{"0", "2"}, Capabilities: []string{"gpu"}}}
		}},
		{[]string{"--device /dev/a --device /dev/b:r --device /dev/c:/d:rw --device nvidia.com/gpu=all"}, func(s *spec) {
			s.Devices = []engine.Device{
				{Source: "/dev/a", Target: "/dev/a", Permissions: "rwm"}, {Source: "/dev/b", Target: "/dev/b", Permissions: "r"},
				{Source: "/dev/c", Target: "/d", Permissions: "rw"}, {Source: "nvidia.com/gpu=all"},
			}
		}},
		{[]string{"--cap-add cap_kill --cap-drop CHOWN", "--cap-drop=chown --cap-add=KILL"}, func(s *spec) {
			s.CapAdd, s.CapDrop = []string{"SETUID", "KILL"}, []string{"ALL", "CHOWN"}
		}},
		{[]string{"--cap-add KILL --cap-drop all", "--cap-drop ALL --cap-add KILL"}, func(s *spec) { s.CapAdd = []string{"KILL"} }},
		{[]string{"--security-opt no-new-privileges:false", "--security-opt=no-new-privileges=0"}, func(s *spec) { s.SecurityOpt = []string{"no-new-privileges=false"} }},
		{[]string{"--security-opt seccomp=unconfined --security-opt seccomp:profile"}, func(s *spec) {
			s.SecurityOpt, s.SeccompFile = append(s.SecurityOpt, `seccomp={"defaultAction":"SCMP_ACT_ALLOW"}`), filepath.Join(host.Dir, "profile")
		}},
		{[]string{"--privileged --read-only --init --pid host --ipc container:x --uts host --userns keep-id --cgroupns private -u 1:2 --group-add video"}, func(s *spec) {
			s.Privileged, s.ReadOnly, s.Init, s.User, s.GroupAdd = true, true, true, "1:2", []string{"video"}
			s.PID, s.IPC, s.UTS, s.UserNS, s.CgroupNS = "host", "container:x", "host", "keep-id", "private"
		}},
		{[]string{"--cpus 1.5 -m1G --memory-swap -1 --pids-limit -1 --cpuset-cpus 0-1 --shm-size 2gb --storage-opt size=3g -c 512"}, func(s *spec) {
			s.Limits, s.MemorySwap, s.CPUSet, s.ShmSize, s.Disk, s.CPUShares = engine.Limits{CPUs: 1.5, Memory: 1 << 30}, -1, "0-1", 2<<30, 3<<30, 512
		}},
		{[]string{"--ulimit nofile=1 --ulimit nofile=2:3 --sysctl net.a=1 -l a=b --runtime runsc --platform linux/arm64"}, func(s *spec) {
			s.Ulimits, s.Sysctls, s.Labels["a"] = []engine.Ulimit{{Name: "nofile", Soft: 2, Hard: 3}}, map[string]string{"net.a": "1"}, "b"
			s.Runtime, s.Platform = "runsc", "linux/arm64"
		}},
	} {
		want := hardened()
		c.change(&want)
		for _, args := range c.spellings {
			got := hardened()
			if err := runflags.Apply(&got, strings.Fields(args), host); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %v\n got %+v\nwant %+v", args, err, got, want)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	host := testHost(t)
	for args, want := range map[string]string{
		"--name|x": `"name"`, "--rm": "hutch run", "--entrypoint=sh": "--entrypoint", "-itw|/x": `"workdir"`, "--restart|always": "--restart",
		"--link=hunter2": `"--link"`, "-itZ=hunter2": `"-Z"`, "---env=A=hunter2": "well-formed", "--help": "--help",
		"ubuntu": `"ubuntu" is not a flag`, "-d|A=hunter2": `"A" is not a flag`, "--": `"--"`, "--|-d": `"-d"`, "-d|": `"" is not a flag`,
		"-e|A|hunter2": "one item", "--env A=hunter2": "one item", "-e A=hunter2": "no space", "-e|=hunter2": "NAME=VALUE", "-e|A=hunter2\x00": "NUL",
		"-e": "--env needs a value", "--user|-e|A=hunter2": "missing",
		"--env-file|spaced": "line 2", "--env-file|utf16": "UTF-8", "--env-file|huge": "1 MiB", "--env-file|absent": "no such file",
		"-l|hutch.name=y": "hutch's own", "--label=HUTCH.x": "hutch's own",
		"--net|a|--network|none": "one network", "--network|name=a,alias=b": "name alone", "-p|x": "127.0.0.1:8080:80", "-p|1-9999": "at most", "-p|0": "cannot be 0",
		"--cpus|NaN": "CPUs", "--cpus|-1": "CPUs", "-m|lots": "size", "-m|9999999p": "size", "--pids-limit|-2": "count",
		"--memory-swap|1g": "needs a memory limit", "-m2g|--memory-swap|1g": "at least", "--storage-opt|x=1": "size=20g",
		"--security-opt|seccomp=vars": "JSON", "--security-opt|seccomp=empty": "JSON", "--security-opt|x=1": "not one of", "--cap-add|": "capability",
		"--pid|container:": "container:NAME", "--device|sda": "not a device", "--gpus|many": "device=ID", "--sysctl|vm.x=1": "vm.x", "--ulimit|x=1": "nofile",
		"--tmpfs|/x:big": "tmpfs option", "--tmpfs|x": "absolute", "-v|/a:/tmp|--init=maybe": "neither",
	} {
		spec := hardened()
		err := runflags.Apply(&spec, strings.Split(args, "|"), host)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", args, err, want)
		}
		if !reflect.DeepEqual(spec, hardened()) {
			t.Errorf("%q changed the spec to %+v", args, spec)
		}
	}
}

func TestWeakenings(t *testing.T) {
	host := testHost(t)
	for args, want := range map[string]string{
		"": "", "--cap-add cap_fowner --cap-add SETGID -p 127.0.0.1:1:1 -p [::1]::2 -v /srv:/srv -v docker.sock:/x --network none --pid private": "",
		"--privileged --privileged=false --cap-add KILL --cap-drop KILL": "KILL",

		"--privileged": "privileged", "--cap-add cap_sys_admin": "SYS_ADMIN", "--cap-add all": "ALL",
		"--security-opt apparmor:unconfined": "apparmor", "--security-opt seccomp=unconfined": "seccomp", "--security-opt seccomp=profile": "seccomp",
		"--security-opt systempaths=unconfined": "systempaths", "--security-opt label=disable": "SELinux", "--security-opt no-new-privileges=f": "no-new-privileges",
		"--net=host": "network", "--pid host": "pid", "--ipc host": "ipc", "--uts host": "uts", "--userns host": "user", "--pid container:x": "container:x",
		"--device /dev/kvm": "/dev/kvm", "--gpus 1": "GPU", "-p 80": "every address", "-p 0.0.0.0:1:80 -p 2:80": "every address", "-p 192.0.2.1:1:80": "192.0.2.1:1",
		"-v /var/run/docker.sock:/s:ro": "socket", "--mount type=bind,src=/run/user/1/podman,dst=/s": "socket", "-v /var/run:/r": "socket",
		"-v ~/.docker/run:/r": "socket", "-v /etc/..:/host": "host's /",
	} {
		spec := hardened()
		if err := runflags.Apply(&spec, strings.Fields(args), host); err != nil {
			t.Fatal(err)
		}
		if got := runflags.Weakenings(spec); len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add("-ite|X=1|-v|~/a:/b:ro|--mount|type=tmpfs,dst=/x|--gpus|all|-p|1:2/udp|--cap-drop|all")
	f.Add("--security-opt|label=disable|--device|/a:r|--ulimit|nofile=1:2|--cpus|2|-l|a=b|--tmpfs|/x:size=1g|--net")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "env-file") || strings.Contains(text, "seccomp") || strings.Contains(text, "hunter2") {
			t.Skip("it would read this machine's files")
		}
		spec := hardened()
		err := runflags.Apply(&spec, append(strings.Split(text, "|"), "-e", "TOKEN=hunter2"), runflags.Host{Home: "/h", Dir: "/d"})
		if err != nil && (strings.Contains(err.Error(), "hunter2") || !reflect.DeepEqual(spec, hardened())) {
			t.Fatalf("%v, leaving %+v", err, spec)
		}
		targets := map[string]bool{}
		for _, m := range spec.Mounts {
			if targets[m.Target] {
				t.Errorf("two mounts at %s", m.Target)
			}
			targets[m.Target] = true
		}
		if spec.Labels["hutch.name"] != "x" || spec.Privileged && len(runflags.Weakenings(spec)) == 0 {
			t.Errorf("got %+v", spec)
		}
	})
}
