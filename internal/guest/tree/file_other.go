//go:build !unix

package tree

import (
	"io/fs"
	"os"
)

// inodeOf takes each name for a file of its own, with no holes.
func inodeOf(fs.FileInfo) inode { return inode{} }

func markInUse(*os.File)      {}
func abandoned(*os.File) bool { return false }
