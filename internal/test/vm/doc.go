// Package vm tests what only a whole, current Linux machine can show: cgroup v2,
// systemd, AppArmor, rootless engines and the emulation of another CPU.
//
// Its tests have the build tag "vm", and run in the virtual machine that make test-vm
// boots. scripts/build-disk describes that machine's users and engines. Its CPU is
// emulated and a sandbox takes many seconds to start, so a test belongs here only
// if it can run nowhere else.
package vm
