// Package worktree lists, reads and writes the files of a project as git sees them:
// files and links, with an executable bit and a hash, and without what is ignored. It
// needs no git. The guest uses it on the sandbox's files, and the host on the user's.
//
// No operation follows a link, so a sandbox that changes a tree meanwhile cannot lead
// the work elsewhere.
package worktree

import (
	"bufio"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"strings"
)

// A Mode is a kind of file, numbered as git does.
type Mode uint32

// The modes. A Directory is only ever written, to make an empty one.
const (
	Absent     Mode = 0
	Directory  Mode = 0o040000
	Regular    Mode = 0o100644
	Executable Mode = 0o100755
	Link       Mode = 0o120000
)

// modeOf is Absent for all but files and links.
func modeOf(m fs.FileMode) Mode {
	switch {
	case m&fs.ModeSymlink != 0:
		return Link
	case !m.IsRegular():
		return Absent
	case m&0o100 != 0:
		return Executable
	}
	return Regular
}

// A File describes a file, or a link, whose content is its target.
type File struct {
	Path    string // from the top of the tree, with slashes
	Mode    Mode
	Hash    string // git's name for the content, as raw bytes
	Size    int64
	ModTime int64 // Unix nanoseconds

	// stamp differs whenever the file has been touched. Only a cache has it.
	stamp uint64
}

// Same reports whether two files have the same mode and content.
func (f File) Same(other File) bool { return f.Mode == other.Mode && f.Hash == other.Hash }

// NewHash starts the hash of a content of the given size.
func NewHash(useSHA256 bool, size int64) hash.Hash {
	h := sha1.New()
	if useSHA256 {
		h = sha256.New()
	}
	fmt.Fprintf(h, "blob %d\x00", size)
	return h
}

// Compare orders paths as a walk finds them: all that is in a directory comes together.
func Compare(a, b string) int {
	if a == b {
		return 0
	}
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return +1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// MaxPath bounds a path, and the target of a link.
const MaxPath = 4096

// A record is a fixed header, followed by the path and the hash:
//
//	path length  uint16
//	hash length  uint8
//	mode         uint32
//	size         int64
//	mod time     int64
//	stamp        uint64
const headerSize = 31

var errRecord = errors.New("a record of a file is damaged")

// Append adds f's record to b.
func Append(b []byte, f File) []byte {
	b = binary.BigEndian.AppendUint16(b, uint16(len(f.Path)))
	b = append(b, byte(len(f.Hash)))
	b = binary.BigEndian.AppendUint32(b, uint32(f.Mode))
	b = binary.BigEndian.AppendUint64(b, uint64(f.Size))
	b = binary.BigEndian.AppendUint64(b, uint64(f.ModTime))
	b = binary.BigEndian.AppendUint64(b, f.stamp)
	return append(append(b, f.Path...), f.Hash...)
}

// Encode returns the records of files.
func Encode(files []File) []byte {
	b := make([]byte, 0, len(files)*(headerSize+64))
	for _, f := range files {
		b = Append(b, f)
	}
	return b
}

// parseHeader returns a File that lacks its path and hash, and their lengths.
func parseHeader(h []byte) (f File, pathSize, hashSize int, err error) {
	pathSize, hashSize = int(binary.BigEndian.Uint16(h)), int(h[2])
	f = File{
		Mode: Mode(binary.BigEndian.Uint32(h[3:])), Size: int64(binary.BigEndian.Uint64(h[7:])),
		ModTime: int64(binary.BigEndian.Uint64(h[15:])), stamp: binary.BigEndian.Uint64(h[23:]),
	}
	known := f.Mode == Absent || f.Mode == Directory || f.Mode == Regular || f.Mode == Executable || f.Mode == Link
	if !known || pathSize == 0 || pathSize > MaxPath || f.Size < 0 || f.Mode == Link && f.Size > MaxPath {
		err = errRecord
	}
	return f, pathSize, hashSize, err
}

// Decode reads records that have no content between them.
func Decode(data []byte) ([]File, error) {
	text := string(data) // which all the paths and hashes share
	files := make([]File, 0, len(data)/(headerSize+32))
	for at := 0; at < len(data); {
		if len(data)-at < headerSize {
			return nil, errRecord
		}
		f, pathSize, hashSize, err := parseHeader(data[at:])
		if at += headerSize; err != nil || len(data)-at < pathSize+hashSize {
			return nil, errRecord
		}
		f.Path, f.Hash = text[at:at+pathSize], text[at+pathSize:at+pathSize+hashSize]
		files, at = append(files, f), at+pathSize+hashSize
	}
	return files, nil
}

// Receive calls each for the records in r, every one of which is followed by Size bytes
// of content. A content that is cut short gives an error, and never io.EOF.
func Receive(r io.Reader, each func(f File, content io.Reader) error) error {
	in := bufio.NewReaderSize(r, bufferSize)
	buf := make([]byte, MaxPath+256)
	for {
		if _, err := io.ReadFull(in, buf[:headerSize]); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		f, pathSize, hashSize, err := parseHeader(buf)
		if err != nil {
			return err
		}
		if _, err := io.ReadFull(&exactly{in, int64(pathSize + hashSize)}, buf[:pathSize+hashSize]); err != nil {
			return err
		}
		f.Path, f.Hash = string(buf[:pathSize]), string(buf[pathSize:pathSize+hashSize])
		content := &exactly{in, f.Size}
		if err := each(f, content); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, content); err != nil {
			return err
		}
	}
}

const bufferSize = 64 << 10

// exactly is an io.LimitedReader for which an early end is an error.
type exactly struct {
	r    io.Reader
	left int64
}

func (e *exactly) Read(p []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.r.Read(p[:min(int64(len(p)), e.left)])
	if e.left -= int64(n); err == io.EOF && e.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// IsGit reports whether some file system would take name for ".git". Those of macOS
// ignore case and certain invisible characters. Those of Windows ignore trailing dots and
// spaces, have short names and streams, and split names at backslashes.
func IsGit(name string) bool {
	if !strings.ContainsAny(name, "gG") || !strings.ContainsAny(name, ".~") {
		return false
	}
	name = strings.Map(func(r rune) rune {
		if 0x200c <= r && r <= 0x200f || 0x202a <= r && r <= 0x202e || 0x206a <= r && r <= 0x206f || r == 0xfeff {
			return -1
		}
		return r
	}, name)
	for part := range strings.SplitSeq(name, `\`) {
		part, _, _ = strings.Cut(part, ":")
		if part = strings.TrimRight(part, ". "); strings.EqualFold(part, ".git") || strings.EqualFold(part, "git~1") {
			return true
		}
	}
	return false
}
