package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// sniffSize is how much of a file decides whether it is text.
const sniffSize = 8000

func (c *call) readFile(ctx context.Context, args readArgs) error {
	if args.Offset < 0 || args.Limit < 0 {
		return errors.New("offset and limit cannot be negative; for the end of a file, run tail")
	}
	name, err := c.locate(ctx, args.Path)
	if err != nil {
		return err
	}
	info, err := c.box.Stat(ctx, name)
	if err != nil {
		return explainMissing(name, err)
	}
	p := &page{first: max(1, args.Offset), limit: args.Limit}
	if info.IsDir() {
		return c.readDir(ctx, name, p)
	}
	f, err := c.box.OpenFile(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, sniffSize)
	start, err := r.Peek(sniffSize)
	if err != nil && err != io.EOF {
		return err
	}
	kind, hasNUL := http.DetectContentType(start), bytes.IndexByte(start, 0) >= 0
	switch {
	case utf16(start) != nil:
		c.remark("the file is UTF-16")
	case hasNUL && imageMeasure(kind) != nil:
		return c.readImage(name, kind, r)
	case hasNUL || kind == "application/pdf":
		c.body = fmt.Sprintf("%s is a binary file (%s, %s), so it is not shown. Examine or convert it with a command.", name, kind, byteCount(info.Size()))
		return nil
	case bytes.Contains(start, []byte("\r\n")):
		c.remark("the file has CRLF line endings, which edit_file keeps")
	}
	return c.readText(r, p)
}

func (c *call) readText(r io.Reader, p *page) error {
	if err := p.read(r); err != nil {
		return err
	}
	c.body = p.text.String()
	if p.cutAt > 0 {
		c.remark("line %d is too long to show whole; read the rest with a command such as: sed -n %[1]dp FILE | cut -b %d-", p.last, p.cutAt+1)
	}
	if !utf8.ValidString(c.body) {
		c.remark("\uFFFD stands for bytes that are not UTF-8")
	}
	return c.remarkOnPage(p, "file", "lines")
}

func (c *call) readDir(ctx context.Context, name string, p *page) error {
	entries, err := c.box.ReadDir(ctx, name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		line := entry.Name()
		if !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
			line = strconv.Quote(line)
		}
		switch {
		case entry.IsDir():
			line += "/"
		case entry.Mode()&fs.ModeSymlink != 0:
			line += "\t(link)"
		case entry.Mode().IsRegular():
			line += "\t(" + byteCount(entry.Size()) + ")"
		}
		p.add([]byte(line))
	}
	c.body = p.text.String()
	c.remark("%s is a directory", name)
	return c.remarkOnPage(p, "directory", "entries")
}

// remarkOnPage says where a page lies in the whole, and how to go on.
func (c *call) remarkOnPage(p *page, whole, units string) error {
	switch {
	case p.total == 0:
		c.remark("the %s is empty", whole)
	case p.first > p.total:
		return fmt.Errorf("offset %d is past the end of the %s, which has %d %s", p.first, whole, p.total, units)
	case p.uncounted:
		c.remark("%s %d-%d of at least %d; offset=%d continues", units, p.first, p.last, p.total, p.last+1)
	case p.last < p.total:
		c.remark("%s %d-%d of %d; offset=%d continues", units, p.first, p.last, p.total, p.last+1)
	}
	return nil
}
