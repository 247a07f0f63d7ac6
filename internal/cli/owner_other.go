//go:build !unix

package cli

import "os"

// isMine is true where files have no uid.
func isMine(os.FileInfo) bool { return true }
