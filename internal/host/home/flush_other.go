//go:build !unix

package home

// Flush does nothing, because Windows lets only an administrator flush a whole disk.
func Flush(string) error { return nil }
