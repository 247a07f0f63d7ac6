//go:build linux

package network

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// Stores keeps the host's CAs in the trust stores that the image has, for programs
// that never see the CA variables. The stores are in the container's layer, so the
// CAs are taken out again for a snapshot, which may be opened under another CA.
//
// A store that cannot be read or written is left as it is, and so is any on a
// mount, which may be the host's own. The zero value is ready for use.
type Stores struct {
	root string // for tests; "" is the container's

	mu       sync.Mutex // guards what follows
	certs    [][]byte   // DER
	withheld int
	seen     map[string]fs.FileInfo // each store as it was last left
}

// A storeKind is where stores of one format are found, and how one is changed to
// have certs in place of any that were added before. edit returns nil if it cannot.
type storeKind struct {
	patterns string // which may name the container's variables
	edit     func(store []byte, certs [][]byte) []byte
}

var storeKinds = []storeKind{
	{"/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem " +
		"/etc/ssl/ca-bundle.pem /etc/ssl/cert.pem", editBundle},
	{"/etc/ssl/certs/java/cacerts /etc/pki/java/cacerts /opt/java/openjdk/lib/security/cacerts /opt/java/openjdk/jre/lib/security/cacerts " +
		"/usr/lib/jvm/*/lib/security/cacerts /usr/lib/jvm/*/jre/lib/security/cacerts /usr/local/openjdk-*/lib/security/cacerts " +
		"$JAVA_HOME/lib/security/cacerts $JAVA_HOME/jre/lib/security/cacerts", editKeystore},
}

const (
	// hashedRoots is where OpenSSL looks a CA up by the hash of its name.
	hashedRoots = "/etc/ssl/certs"
	// browserDirs have the settings of Chromium and Chrome, where those are installed.
	browserDirs = "/etc/chromium /etc/chromium-browser /etc/opt/chrome /etc/opt/chrome_for_testing"
	// ledger is in the layer for as long as the CAs may be, and lists the links made.
	ledger   = wire.Root + "/trusted"
	maxStore = 8 << 20
)

// Trust puts the certificates of a PEM text in the stores, in place of those that
// this guest or an earlier one put there.
func (s *Stores) Trust(text []byte) {
	var certs [][]byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		certs = append(certs, block.Bytes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen == nil || !slices.EqualFunc(certs, s.certs, bytes.Equal) {
		s.certs = certs
		s.rewriteLocked()
	}
}

// Refresh does the same for stores that have been installed or rebuilt since.
func (s *Stores) Refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.withheld == 0 && s.certs != nil && s.editLocked(s.certs) {
		s.linkLocked(s.certs)
	}
}

// Withhold takes the certificates out until restore is called.
func (s *Stores) Withhold() (restore func()) {
	change := func(by int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.withheld += by
		s.rewriteLocked()
	}
	change(1)
	return func() { change(-1) }
}

func (s *Stores) rewriteLocked() {
	s.seen = map[string]fs.FileInfo{}
	if s.withheld == 0 && s.certs != nil {
		s.linkLocked(s.certs)
		s.editLocked(s.certs)
	} else if _, err := os.Lstat(s.root + ledger); err == nil {
		s.editLocked(nil)
		s.linkLocked(nil)
		os.Remove(s.root + ledger)
	}
}

// editLocked edits the stores that it has not seen as they are, and reports whether
// there were any. A browser's directory counts as one.
func (s *Stores) editLocked(certs [][]byte) (found bool) {
	for dir := range strings.FieldsSeq(browserDirs) {
		if info, err := os.Stat(s.root + dir); err == nil && s.seen[dir] == nil {
			s.seen[dir], found = info, true
		}
	}
	for _, kind := range storeKinds {
		for pattern := range strings.FieldsSeq(kind.patterns) {
			paths, _ := filepath.Glob(s.root + os.ExpandEnv(pattern))
			for _, path := range paths {
				if info, err := os.Stat(path); err != nil || unchanged(s.seen[path], info) {
					continue
				}
				s.editFile(path, func(store []byte) []byte { return kind.edit(store, certs) })
				s.seen[path], _ = os.Stat(path)
				found = true
			}
		}
	}
	return found
}

func unchanged(was, now fs.FileInfo) bool {
	return was != nil && os.SameFile(was, now) && was.ModTime().Equal(now.ModTime()) && was.Size() == now.Size()
}

// editFile replaces a file whole, and keeps its owner and mode.
func (s *Stores) editFile(path string, edit func([]byte) []byte) {
	path, ok := s.inLayer(path)
	if !ok {
		return
	}
	old, info := readRegular(path)
	content := edit(old)
	if old == nil || content == nil || bytes.Equal(content, old) {
		return
	}
	next, err := os.CreateTemp(filepath.Dir(path), ".hutch-")
	if err != nil {
		return
	}
	defer os.Remove(next.Name())
	_, err = next.Write(content)
	owner := info.Sys().(*syscall.Stat_t)
	next.Chmod(info.Mode().Perm())
	next.Chown(int(owner.Uid), int(owner.Gid))
	if next.Close() == nil && err == nil {
		os.Rename(next.Name(), path)
	}
}

// readRegular returns nil for anything but a regular file that is no larger than a store.
func readRegular(path string) ([]byte, fs.FileInfo) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxStore {
		return nil, nil
	}
	content := make([]byte, info.Size())
	if _, err := io.ReadFull(f, content); err != nil {
		return nil, nil
	}
	return content, info
}

// inLayer resolves a path, and reports whether it exists outside every mount.
func (s *Stores) inLayer(path string) (resolved string, ok bool) {
	resolved, err := filepath.EvalSymlinks(path)
	mounts, mountsErr := os.ReadFile("/proc/self/mountinfo")
	if err != nil || mountsErr != nil {
		return "", false
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(mounts)) {
		const mountPoint = 4
		if f := strings.Fields(line); len(f) > mountPoint {
			point := unescape.Replace(f[mountPoint])
			if len(point) > len(s.root) && point != "/" && strings.HasPrefix(resolved+"/", point+"/") {
				return "", false
			}
		}
	}
	return resolved, true
}

// linkLocked serves the stores that are directories. What it adds to them are links
// to files in memory, in place of those that the ledger lists.
func (s *Stores) linkLocked(certs [][]byte) {
	listed, _ := readRegular(s.root + ledger)
	for _, link := range strings.Fields(string(listed)) {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, s.root+wire.RunDir+"/") {
			os.Remove(link)
		}
	}
	if certs == nil {
		return
	}
	var made []string
	link := func(name string, content []byte, at string) bool {
		target := filepath.Join(s.root+wire.RunDir, name)
		if _, ok := s.inLayer(filepath.Dir(at)); !ok || replaceFile(target, content) != nil || os.Symlink(target, at) != nil {
			return false
		}
		made = append(made, at)
		return true
	}
	for i, cert := range certs {
		// Certificates whose names have one hash are numbered from 0.
		for n, hash := 0, subjectHash(cert); hash != "" && n < 4; n++ {
			if link(fmt.Sprintf("ca-%d.pem", i), encodeCertificate(cert), fmt.Sprintf("%s/%s.%d", s.root+hashedRoots, hash, n)) {
				break
			}
		}
	}
	policy, _ := json.Marshal(map[string][][]byte{"CACertificates": certs})
	for dir := range strings.FieldsSeq(browserDirs) {
		if dir, ok := s.inLayer(s.root + dir); ok && os.MkdirAll(dir+"/policies/managed", 0o755) == nil {
			link("browser-policy.json", policy, dir+"/policies/managed/hutch.json")
		}
	}
	replaceFile(s.root+ledger, []byte(strings.Join(made, "\n")))
}
