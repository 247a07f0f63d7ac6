//go:build !linux

package tree

import (
	"errors"
	"os"
)

// Values of whence for Seek, as macOS has them.
const seekData, seekHole = 4, 3

func clone(dst, src *os.File) error  { return errors.ErrUnsupported }
func reserve(*os.File, extent) error { return errors.ErrUnsupported }
