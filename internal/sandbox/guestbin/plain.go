//go:build !embedguest

package guestbin

func embedded(string) []byte { return nil }
