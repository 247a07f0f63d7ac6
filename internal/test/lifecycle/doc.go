// Package lifecycle tests a sandbox's life on real engines, through the public API:
// how it starts, what it mounts, and what happens when its settings, its
// container or its engine change under it.
//
// The tests are numbered after the behaviours of Hermes Agent's Docker backend,
// which hutch replaces:
//
//	 1 finding the engine      12 network off             23 values never stored
//	 2 no engine               13 the host's user         24 names and profiles
//	 3 capabilities            14 extra flags             25 reuse
//	 4 scratch directories     15 a failed start          26 a changed image
//	 5 zombies                 16 persistent files        27 a closed network
//	 6 s6-overlay              17 files in memory         28 a changed egress posture
//	 7 the entrypoint          18 volumes                 29 other changed settings
//	 8 snap                    19 the host's directory    30 recovery
//	 9 limits                  20 read-only mounts        31 closing
//	10 /dev/shm                21 explicit variables      32 collecting
//	11 the disk quota          22 forwarded variables
//
// Docker runs them all. Podman runs those where it differs.
package lifecycle
