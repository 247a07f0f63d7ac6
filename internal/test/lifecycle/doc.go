// Package lifecycle tests a sandbox's life on real engines, through the public API:
// how it starts, what it mounts, how it is reused, snapshotted and collected, and
// what happens when its settings, its container or its engine change under it.
//
// Every test runs on Docker. A test also runs on Podman where Podman differs.
package lifecycle
