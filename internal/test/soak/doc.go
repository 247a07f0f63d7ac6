// Package soak tests hutch under faults. Clients of every kind work on a few
// sandboxes without pause, while processes are killed, the engine restarts,
// containers are removed or paused, and the disk fills.
//
// It checks that no command ran twice, that no acknowledged write was lost,
// that every call returned, that calls succeed again after each fault, and that
// no container, process, goroutine or descriptor is left over.
//
// As an ordinary test it deals each fault once. "make soak" goes on for longer.
// The seed fixes the order of the faults and their victims, but not the timing.
package soak
