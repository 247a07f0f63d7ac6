package npm

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// These bound what one archive can put on the disk.
const (
	maxUnpacked = 4 << 30
	maxEntries  = 200_000
)

// checksum returns the strongest hash that a manifest has, and the sum that it must give.
func (m Manifest) checksum() (hash.Hash, []byte, error) {
	for _, kind := range []struct {
		prefix string
		hash   hash.Hash
	}{{"sha512-", sha512.New()}, {"sha384-", sha512.New384()}, {"sha256-", sha256.New()}, {"sha1-", sha1.New()}} {
		for entry := range strings.FieldsSeq(m.Dist.Integrity) {
			if encoded, ok := strings.CutPrefix(entry, kind.prefix); ok {
				sum, _ := base64.StdEncoding.DecodeString(encoded) // A damaged sum matches nothing.
				return kind.hash, sum, nil
			}
		}
	}
	// Some company mirrors give only this older field.
	if sum, _ := hex.DecodeString(m.Dist.SHA1); len(sum) == sha1.Size {
		return sha1.New(), sum, nil
	}
	return nil, nil, errors.New("the registry gives no checksum for it; use a registry that does")
}

// unpackChecked is unpack for an archive that must have a manifest's checksum.
func unpackChecked(archive io.Reader, m Manifest, dir string, only []string) error {
	hash, want, err := m.checksum()
	if err != nil {
		return err
	}
	archive = io.TeeReader(io.LimitReader(archive, maxUnpacked), hash)
	if err := unpack(archive, dir, only); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return err
	} else if !bytes.Equal(hash.Sum(nil), want) {
		return errors.New("the download does not have the checksum that the registry lists, so it was thrown away; try again")
	}
	return nil
}

// unpack writes an archive's files into dir, without the directory that npm wraps them
// in. If only is not empty, it lists the files to keep. As npm does, unpack leaves out
// links and devices. Anyone can read the files, since the sandbox's user may be anyone.
func unpack(archive io.Reader, dir string, only []string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return fmt.Errorf("the download is not an archive: %w", err)
	}
	entries := tar.NewReader(unzipped)
	for count, room := 0, int64(maxUnpacked); ; count++ {
		header, err := entries.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		} else if header.Size > room || count == maxEntries {
			return errors.New("the archive is larger than any agent")
		}
		room -= max(header.Size, 0)
		_, name, _ := strings.Cut(strings.TrimPrefix(header.Name, "./"), "/")
		if header.Typeflag != tar.TypeReg || len(only) > 0 && !slices.Contains(only, name) {
			continue
		} else if name = path.Clean(name); !fs.ValidPath(name) || name == "." {
			return fmt.Errorf("the archive has a file outside its own directory: %.100q", header.Name)
		}
		if err := writeFile(root, name, header.Mode&0o111 != 0, entries); err != nil {
			return err
		}
	}
}

// writeFile sets each mode itself, because the user's umask may close files to others.
func writeFile(root *os.Root, name string, executable bool, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	for dir := name; dir != "."; {
		dir = path.Dir(dir)
		if err := root.Chmod(dir, 0o755); err != nil {
			return err
		}
	}
	f, err := root.Create(name)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if executable {
		mode = 0o755
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Chmod(mode), f.Sync(), f.Close())
}
