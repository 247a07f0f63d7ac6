// Package upgrade tests that this hutch opens all that the last release made.
//
// A build of that release, which scripts/last-release names, makes sandboxes, jobs,
// snapshots and egress state on Docker and leaves them running. This build then
// takes them over, as it would on a user's machine after an upgrade.
package upgrade
