package tree

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Unpack writes a tree at dst or, if dst is a directory, at name inside it.
// Directories merge, and the files in them are replaced, each whole or not at
// all. An archive of one file is written onto an existing file as cp would,
// unless the copy is exact. The archive is not trusted: nothing outside the
// tree's place is written, whatever names and links it holds.
func Unpack(r io.Reader, dst, name string, o Options) error {
	u := &unpacker{task: newTask(o), archive: reader{r: r}, buf: make([]byte, bufferSize), kept: map[string]bool{}}
	first, top, err := u.next()
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return err
	}
	if first != "." || top.first != "" || !top.mode.IsDir() && !top.mode.IsRegular() {
		return errors.New("the archive does not start with a file or a directory")
	}
	parent, inside := dst, true
	if info, err := os.Stat(dst); (err != nil || !info.IsDir()) && !strings.HasSuffix(dst, "/") {
		// Cleaning the path would change what ".." means after a link.
		parent, name = filepath.Split(dst)
		parent, inside = cmp.Or(parent, "."), false
	}
	if name = cmp.Or(name, "."); name == ".." || name != filepath.Base(name) {
		return pathError("copy to", filepath.Join(parent, name), fs.ErrInvalid)
	}
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	place, err := openPath(parent)
	if err != nil {
		return err
	}
	b := newBuilder(u.task, parent, place)
	defer b.close()
	if top.mode.IsDir() {
		return b.buildTree(name, &top.attrs, u.fill)
	}
	if _, err := place.lstat(name); err == nil && !o.Exact && !o.Keep {
		return b.failure(name, u.overwrite(destination{parent, name, inside}, top))
	}
	_, err = b.add(name, top)
	return err
}

type unpacker struct {
	*task
	archive reader
	data    []extent // of the present entry
	buf     []byte
	kept    map[string]bool // the files that Keep has left as they were
}

func (u *unpacker) next() (name string, e *entry, err error) {
	h, data, err := u.archive.next(u.buf, u.Context.Err)
	if err != nil {
		return "", nil, err
	}
	u.data, e = data, entryOf(h, u.Exact)
	e.write = func(f *os.File) error { return u.writeContent(f, e.size) }
	return h.Name, e, nil
}

// receive passes the present entry's data to write.
func (u *unpacker) receive(write func(p []byte, offset int64) error) (end int64, err error) {
	return u.pump(u.data, u.buf, func(p []byte, _ int64) error { return u.archive.readData(p) }, write)
}

func (u *unpacker) writeContent(f *os.File, size int64) error {
	if dataSize(u.data) == size {
		_, err := u.receive(func(p []byte, _ int64) error {
			_, err := f.Write(p)
			return err
		})
		return err
	}
	if err := f.Truncate(size); err != nil {
		return err
	}
	end, err := u.receive(func(p []byte, offset int64) error { return writeData(f, p, offset) })
	return cmp.Or(err, u.advance(size-end))
}

// clean checks a path from the archive.
func (u *unpacker) clean(name string) (string, error) {
	if len(name) > u.maxName() {
		return "", fmt.Errorf("the archive holds a path of over %d bytes: %.100q", u.maxName(), name)
	}
	if name = path.Clean(name); !filepath.IsLocal(name) || name == "." || filepath.ToSlash(name) != name {
		return "", fmt.Errorf("the archive holds %.4096q, which is outside the destination", name)
	}
	return name, nil
}

func (u *unpacker) skips(name string) bool {
	return slices.ContainsFunc(u.Skip, func(skip string) bool { return name == skip || strings.HasPrefix(name, skip+"/") })
}

// fill adds the rest of the archive to the top directory.
func (u *unpacker) fill(b *builder) error {
	for {
		name, e, err := u.next()
		if err == io.EOF {
			return nil
		}
		if err == nil {
			name, err = u.clean(name)
		}
		if err == nil && e.first != "" {
			e.first, err = u.clean(e.first)
		}
		if err == nil && !u.skips(name) {
			err = u.place(b, name, e)
		}
		if err != nil {
			return err
		}
	}
}

// place adds an entry at a clean path from the top.
func (u *unpacker) place(b *builder, relative string, e *entry) error {
	lose := func(part string, cause error) { u.lose(part, filepath.Join(b.top, relative), cause) }
	if !u.carries(e.mode, lose) {
		return nil
	}
	parent, name := path.Split(relative)
	err := b.moveTo(parent, b.leave, func(name string) error { return b.failure(name, b.enter(name, nil)) })
	if err == nil && e.mode.IsDir() {
		err = b.failure(name, b.enter(name, &e.attrs))
	}
	if b.blocked(err) {
		u.kept[relative] = true
		return nil
	} else if err != nil || e.mode.IsDir() {
		return err
	}

	// The content of a hard link came with its first name, and is gone if that was
	// not written. A link to a file that Keep has left would change that file, so
	// the new name gets a copy of it.
	if e.first != "" && (u.skips(e.first) || u.kept[e.first]) {
		s := u.readKept(b, e.first)
		if s == nil {
			lose("the hard link", errors.New("the file's first name is not part of the copy"))
			return nil
		}
		defer s.close()
		e = &s.entry
	}
	made, err := b.add(name, e)
	if !made {
		u.kept[relative] = true
	}
	return err
}

// readKept opens a regular file that Keep has left, or returns nil.
func (u *unpacker) readKept(b *builder, relative string) *source {
	if !u.kept[relative] {
		return nil
	}
	name, err := b.find(relative)
	if err != nil {
		return nil
	}
	s, _ := u.readAs(b.finder, name, 0)
	return s
}
