package tree

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// The archive/tar package encodes and decodes the headers here, one entry at a
// time. The content goes around it, because it cannot write a sparse file and
// reads every byte of a hole.

const (
	blockSize = 512

	xattrPrefix  = "SCHILY.xattr."
	sparsePrefix = "GNU.sparse."
	// A tar.Writer drops records that start with sparsePrefix, so they are
	// written with this prefix and then corrected. It sorts before all others.
	sparseStandIn = "GNU_sparse."

	// maxXattrs bounds one file's extended attributes, so that they fit in a header.
	maxXattrs = 400 << 10
	// maxHeaders bounds all that comes before one file's data.
	maxHeaders = 3 << 20
)

// A record's key cannot hold "=", so GNU tar escapes the names of attributes.
var (
	escapeXattr   = strings.NewReplacer("%", "%25", "=", "%3D")
	unescapeXattr = strings.NewReplacer("%25", "%", "%3D", "=")
)

func padding(size int64) int64 { return -size & (blockSize - 1) }

// header describes an entry for an archive. Only an exact one has its owner and
// special bits.
func (e *entry) header(name string, exact bool, lose loser) *tar.Header {
	h := &tar.Header{Name: name, Mode: int64(e.mode.Perm()), ModTime: e.time, Format: tar.FormatPAX}
	if exact {
		h.Uid, h.Gid = e.uid, e.gid
		for i, bit := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
			if e.mode&bit != 0 {
				h.Mode |= 0o1000 << i
			}
		}
	}
	switch {
	case e.first != "":
		h.Typeflag, h.Linkname = tar.TypeLink, e.first
		return h
	case e.mode.IsDir():
		h.Typeflag = tar.TypeDir
	case e.mode&fs.ModeSymlink != 0:
		h.Typeflag, h.Linkname = tar.TypeSymlink, e.target
	case e.mode&fs.ModeNamedPipe != 0:
		h.Typeflag = tar.TypeFifo
	default:
		h.Typeflag, h.Size = tar.TypeReg, e.size
	}
	h.PAXRecords = map[string]string{}
	room := maxXattrs
	for _, x := range e.xattrs {
		key := xattrPrefix + escapeXattr.Replace(x.name)
		if room -= len(key) + len(x.value); room < 0 && x.name != accessACL {
			lose(describeXattr(x.name), errors.New("the file has more than an archive can hold"))
			continue
		}
		h.PAXRecords[key] = x.value
	}
	return h
}

// encode appends to buf all that comes before a file's data.
func encode(buf *bytes.Buffer, h *tar.Header, data []extent) error {
	if dataSize(data) == h.Size {
		return tar.NewWriter(buf).WriteHeader(h)
	}
	records := map[string]string{"major": "1", "minor": "0", "name": h.Name, "realsize": strconv.FormatInt(h.Size, 10)}
	for key, value := range records {
		h.PAXRecords[sparseStandIn+key] = value
	}
	sparseMap := formatMap(data, h.Size)
	h.Name, h.Size = "GNUSparseFile.0/data", int64(len(sparseMap))+dataSize(data)
	start := buf.Len()
	if err := tar.NewWriter(buf).WriteHeader(h); err != nil {
		return err
	}
	// Each record is "LENGTH KEY=VALUE\n", and no checksum covers it.
	rest := buf.Bytes()[start+blockSize:]
	for range records {
		digits, record, _ := bytes.Cut(rest, []byte(" "))
		length, _ := strconv.Atoi(string(digits))
		copy(record, sparsePrefix)
		rest = rest[length:]
	}
	buf.Write(sparseMap)
	return nil
}

// entryOf is the reverse of header. Its mode is irregular for a type that no copy takes.
func entryOf(h *tar.Header, exact bool) *entry {
	e := &entry{attrs: attrs{mode: fs.FileMode(h.Mode).Perm(), uid: h.Uid, gid: h.Gid, time: h.ModTime}}
	switch h.Typeflag {
	case tar.TypeReg:
		e.size = h.Size
	case tar.TypeLink:
		e.first = cmp.Or(h.Linkname, ".")
	case tar.TypeDir:
		e.mode |= fs.ModeDir
	case tar.TypeSymlink:
		e.mode, e.target = e.mode|fs.ModeSymlink, h.Linkname
	case tar.TypeFifo:
		e.mode |= fs.ModeNamedPipe
	case tar.TypeChar, tar.TypeBlock:
		e.mode |= fs.ModeDevice
	default:
		e.mode |= fs.ModeIrregular
	}
	if !exact {
		return e
	}
	e.mode |= h.FileInfo().Mode() & (setID | fs.ModeSticky)
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok && name != selinuxLabel {
			// The clones let go of the header, while a directory waits to be finished.
			e.xattrs = append(e.xattrs, xattr{strings.Clone(unescapeXattr.Replace(name)), strings.Clone(value)})
		}
	}
	slices.SortFunc(e.xattrs, func(a, b xattr) int { return strings.Compare(a.name, b.name) })
	return e
}

// A reader takes entries from an archive that is not trusted.
type reader struct {
	r       io.Reader
	headers []byte // all that was read for the present entry before its data
	unread  int64  // how much of the entry's data and padding is left
}

// Read is for the tar.Reader alone. It never returns io.EOF, so that input which
// stops between two entries is not taken for the end of the archive.
func (r *reader) Read(p []byte) (int, error) {
	if len(r.headers)+len(p) > maxHeaders {
		return 0, errors.New("the archive holds a header that is too long")
	}
	if err := r.fill(p); err != nil {
		return 0, err
	}
	r.headers = append(r.headers, p...)
	return len(p), nil
}

func (r *reader) fill(p []byte) error {
	_, err := io.ReadFull(r.r, p)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// readData fills p with the present entry's next bytes.
func (r *reader) readData(p []byte) error {
	r.unread -= int64(len(p))
	return r.fill(p)
}

// next returns a header and the extents whose data follows it, or io.EOF. It first
// passes over the rest of the last entry, through buf, for as long as proceed allows.
func (r *reader) next(buf []byte, proceed func() error) (*tar.Header, []extent, error) {
	for {
		if err := proceed(); err != nil {
			return nil, nil, err
		} else if r.unread == 0 {
			break
		}
		if err := r.readData(buf[:min(int64(len(buf)), r.unread)]); err != nil {
			return nil, nil, err
		}
	}
	r.headers = r.headers[:0]
	h, err := tar.NewReader(r).Next()
	if err != nil {
		return nil, nil, err
	}
	data, err := r.extents(h)
	if err != nil {
		return nil, nil, err
	}
	size := dataSize(data)
	if r.unread = size + padding(size); r.unread < 0 {
		return nil, nil, tar.ErrHeader
	}
	return h, data, nil
}

func (r *reader) extents(h *tar.Header) ([]extent, error) {
	sparse := h.Typeflag == tar.TypeGNUSparse
	for key := range h.PAXRecords {
		sparse = sparse || strings.HasPrefix(key, sparsePrefix)
	}
	if sparse {
		return r.sparseExtents(h)
	}
	switch h.Typeflag {
	case tar.TypeLink, tar.TypeSymlink, tar.TypeChar, tar.TypeBlock, tar.TypeDir, tar.TypeFifo:
		return nil, nil
	}
	return []extent{{0, h.Size}}, nil
}

// sparseExtents finds the map, which the tar.Reader has read and keeps to itself.
// Before it come a PAX header, that header's records, and the file's own header.
func (r *reader) sparseExtents(h *tar.Header) ([]extent, error) {
	const typeOffset = 156
	if h.Typeflag != tar.TypeReg || r.headers[typeOffset] != tar.TypeXHeader ||
		h.PAXRecords[sparsePrefix+"major"] != "1" || h.PAXRecords[sparsePrefix+"minor"] != "0" {
		return nil, fmt.Errorf("the archive holds %.100q in a sparse form other than PAX 1.0", h.Name)
	}
	records := sizeField(r.headers)
	own := blockSize + records + padding(records)
	if records < 0 || own+blockSize > int64(len(r.headers)) || r.headers[own+typeOffset] != tar.TypeReg {
		return nil, errBadMap
	}
	stored := sizeField(r.headers[own:])
	if text := h.PAXRecords["size"]; text != "" {
		stored, _ = strconv.ParseInt(text, 10, 64)
	}
	sparseMap := r.headers[own+blockSize:]
	data, err := parseMap(sparseMap, h.Size)
	if err != nil || stored-int64(len(sparseMap)) != dataSize(data) {
		return nil, errBadMap
	}
	return data, nil
}

// sizeField is the size in a header block, or -1 if that is not in octal.
func sizeField(block []byte) int64 {
	n, err := strconv.ParseInt(strings.Trim(string(block[124:136]), " \x00"), 8, 64)
	if err != nil {
		return -1
	}
	return n
}
