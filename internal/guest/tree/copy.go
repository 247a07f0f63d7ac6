package tree

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Copy copies the content and the attributes of the directory src into the
// directory dst, which exists, and is empty unless o.Keep is set.
func Copy(src, dst string, o Options) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(Pack(w, src, Options{Exact: o.Exact, Skip: o.Skip})) }()
	return Unpack(r, dst, ".", o)
}

// Duplicate copies the tree at from, which info describes, to a path that does not
// exist. It keeps modes and times, and owners where it may.
func Duplicate(from, to string, info fs.FileInfo) (err error) {
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case info.IsDir():
		err = copyDir(from, to)
	case info.Mode().IsRegular():
		err = copyFile(from, to)
	default:
		err = &fs.PathError{Op: "copy", Path: from, Err: ErrSpecial}
	}
	if err != nil {
		return err
	}
	node := inodeOf(info)
	os.Lchown(to, node.uid, node.gid)
	return cmp.Or(os.Chmod(to, info.Mode()), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func copyDir(from, to string) error {
	entries, err := os.ReadDir(from)
	if err = cmp.Or(err, os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil {
			err = Duplicate(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return cmp.Or(err, dst.Close())
}
