//go:build !linux && !darwin

package worktree

import "io/fs"

func stampOf(info fs.FileInfo) uint64 { return uint64(info.ModTime().UnixNano()) }
