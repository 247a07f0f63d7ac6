//go:build unix && !linux

package home

import "syscall"

// Flush writes all that is pending to disk. Only Linux can limit that to one file system.
func Flush(string) error { return syscall.Sync() }
