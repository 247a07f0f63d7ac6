//go:build !linux

package tree

import (
	"errors"
	"io/fs"
	"os"
)

// The standard library reaches extended attributes on Linux alone.

func listXattrs(*os.File) ([]string, error)         { return nil, nil }
func getXattr(*os.File, string) (string, error)     { return "", errors.ErrUnsupported }
func setXattr(*os.File, string, string) error       { return errors.ErrUnsupported }
func removeXattr(*os.File, string) error            { return errors.ErrUnsupported }
func chmodAsGroup(*os.File, fs.FileMode, int) error { return errors.ErrUnsupported }
