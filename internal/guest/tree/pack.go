package tree

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Pack writes the tree at src. A link at src itself is followed, and links
// under it are kept as links. Sockets and devices are left out, and so are FIFOs
// unless the copy is exact. Nothing outside src is read, even if a sandbox that
// shares it changes it meanwhile.
func Pack(w io.Writer, src string, o Options) error {
	info, err := os.Stat(src)
	if err != nil {
		return err
	}
	p := &packer{task: newTask(o), w: w, firstNames: map[fileID]string{}, buf: make([]byte, bufferSize)}
	switch {
	case info.IsDir():
		err = p.packTree(src)
	case info.Mode().IsRegular():
		err = p.packFile(src)
	default:
		err = pathError("copy", src, ErrSpecial)
	}
	if err == nil {
		_, err = w.Write(zeros[:2*blockSize])
	}
	return err
}

type packer struct {
	*task
	w          io.Writer
	firstNames map[fileID]string // of each file that has several
	headers    bytes.Buffer
	buf        []byte
}

func (p *packer) packFile(src string) error {
	f, err := os.OpenFile(src, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may be a FIFO by now
	if err != nil {
		return pathError("copy", src, err)
	}
	defer f.Close()
	s, c := &source{file: f}, &cursor{top: src}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = ErrSpecial
	}
	if err == nil {
		err = p.describe(s, info, p.loser(c, "."))
	}
	if err != nil {
		return pathError("copy", src, err)
	}
	return p.add(c, ".", s)
}

func (p *packer) packTree(src string) error {
	place, err := openPath(src)
	if err != nil {
		return pathError("copy", src, err)
	}
	outer := newCursor(src, "", place)
	defer outer.close()
	top, err := p.read(outer, ".", fs.ModeDir)
	if err != nil {
		return pathError("copy", src, err)
	}
	c := newCursor(src, "", top.dir)
	defer c.close()
	if err := p.add(c, ".", top); err != nil {
		return err
	}
	return c.walk("copy", p.Skip, func(name string, kind fs.FileMode) error {
		s, err := p.readNext(c, name, kind)
		if s == nil {
			return err
		}
		if err = p.add(c, name, s); err == nil && s.mode.IsDir() {
			c.push(name, s.dir)
		} else {
			s.close()
		}
		return err
	}, c.up)
}

// add writes the entry for a name at c. An error of the writer's is returned as it is.
func (p *packer) add(c *cursor, name string, s *source) error {
	path := c.relative(name)
	if len(path) > p.maxName() {
		return c.failure("copy", name, syscall.ENAMETOOLONG)
	}
	if s.node.shared {
		if s.first = p.firstNames[s.node.id]; s.first == "" {
			p.firstNames[s.node.id] = path
		}
	}
	h := s.header(path, p.Exact, p.loser(c, name))
	size := h.Size
	data := fitMap(extents(s.file, size, s.node.sparse && !p.Dense))
	p.headers.Reset()
	if err := encode(&p.headers, h, data); err != nil {
		return c.failure("copy", name, err)
	}
	if _, err := p.w.Write(p.headers.Bytes()); err != nil {
		return err
	}
	read := func(piece []byte, offset int64) error {
		_, err := s.file.ReadAt(piece, offset)
		if err == io.EOF {
			err = errShrank
		}
		return c.failure("copy", name, err)
	}
	at, err := p.pump(data, p.buf, read, func(piece []byte, _ int64) error { return p.write(piece) })
	if err != nil {
		return err
	}
	if err := p.write(zeros[:padding(dataSize(data))]); err != nil {
		return err
	}
	if at < size && shrank(s.file, size) {
		return c.failure("copy", name, errShrank)
	}
	return p.advance(size - at)
}

func (p *packer) write(piece []byte) (err error) {
	if len(piece) > 0 {
		_, err = p.w.Write(piece)
	}
	return err
}

// Size adds up the sizes of the files at src, holes included. It is the total
// that Pack gives to [Options.Progress].
func Size(src string) (total int64) {
	if info, err := os.Stat(src); err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	place, err := openPath(src)
	if err != nil {
		return 0
	}
	defer place.close()
	top, err := place.openDir(".")
	if err != nil {
		return 0
	}
	c := newCursor(src, "", top)
	defer c.close()
	counted := map[fileID]bool{}
	c.walk("measure", nil, func(name string, kind fs.FileMode) error {
		if kind.IsDir() {
			c.down(name)
		} else if info, err := c.here().lstat(name); err == nil && info.Mode().IsRegular() {
			node := inodeOf(info)
			if !counted[node.id] {
				total += info.Size()
			}
			if node.shared {
				counted[node.id] = true
			}
		}
		return nil
	}, c.up)
	return total
}
