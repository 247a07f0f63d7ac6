//go:build linux

package network

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

func newCA(t testing.TB, name string) []byte {
	public, private, _ := ed25519.GenerateKey(nil)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return der
}

func emptyJKS() []byte {
	head := []byte(jksHead + "\x00\x00\x00\x00")
	return append(head, jksDigest(head)...)
}

func put(t *testing.T, path string, content []byte) {
	t.Helper()
	os.MkdirAll(filepath.Dir(path), 0o755)
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
}

// layer returns the files that a snapshot of root would have.
func layer(root string) map[string]string {
	files := map[string]string{}
	filepath.WalkDir(root, func(path string, d fs.DirEntry, _ error) error {
		if !d.IsDir() && !strings.HasPrefix(path, root+wire.RunDir) {
			content, _ := os.ReadFile(path)
			files[strings.TrimPrefix(path, root)] = string(content)
		}
		return nil
	})
	return files
}

func TestStoresAreLeftAsTheyWere(t *testing.T) {
	t.Setenv("JAVA_HOME", "/opt/own-java")
	const bundle, keystore = "/etc/ssl/certs/ca-certificates.crt", "/opt/own-java/lib/security/cacerts"
	root := t.TempDir()
	put(t, root+bundle, encodeCertificate(newCA(t, "the image's")))
	put(t, root+keystore, emptyJKS())
	put(t, root+"/etc/chromium/settings", nil)
	put(t, root+wire.RunDir+"/other", nil)
	image := layer(root)
	first, second := newCA(t, "first"), newCA(t, "second")
	trusted := func(ca []byte) (stores int) {
		for _, content := range layer(root) {
			text := strings.Split(string(encodeCertificate(ca)), "\n")[3]
			if strings.Contains(content, string(ca)) || strings.Contains(content, text) {
				stores++
			}
		}
		return stores
	}
	want := func(when string, ca []byte, stores int) {
		t.Helper()
		if got := trusted(ca); got != stores {
			t.Errorf("%s, the CA is in %d stores, want %d", when, got, stores)
		}
	}
	wantImage := func(when string) {
		t.Helper()
		if got := layer(root); !maps.Equal(got, image) {
			t.Errorf("%s, the files are %q, want %q", when, got, image)
		}
	}

	s := &Stores{root: root}
	s.Trust(encodeCertificate(first))
	want("at the start", first, 4)
	restore := s.Withhold()
	s.Refresh()
	wantImage("in a freeze")
	restore()
	want("after a freeze", first, 4)
	put(t, root+bundle, []byte(image[bundle]))
	s.Refresh()
	want("after a store was rebuilt", first, 4)

	// Each of these follows a guest that was killed.
	(&Stores{root: root}).Trust(encodeCertificate(second))
	want("under another CA", first, 0)
	want("under its own", second, 4)
	(&Stores{root: root}).Trust(nil)
	wantImage("with no proxy")
}

func TestJavaReadsAnEditedPKCS12Store(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs Java")
	}
	dir := t.TempDir()
	keytool := func(args ...string) string {
		cmd := exec.Command("keytool", append(args, "-keystore", "store", "-storepass", "changeit", "-storetype", "pkcs12", "-J-XX:TieredStopAtLevel=1")...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s; it needs default-jre-headless, which make test installs", err, out)
		}
		return string(out)
	}
	put(t, dir+"/own.der", newCA(t, "own"))
	keytool("-importcert", "-noprompt", "-alias", "own", "-file", "own.der",
		"-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE")
	store, _ := os.ReadFile(dir + "/store")
	edited := editKeystore(store, [][]byte{newCA(t, "added")})
	put(t, dir+"/store", edited)
	if list := keytool("-list"); strings.Count(list, "trustedCertEntry") != 2 || !strings.Contains(list, entryName(0)) {
		t.Errorf("keytool lists:\n%s", list)
	}
	if !bytes.Equal(editKeystore(edited, nil), store) {
		t.Error("the store is not as it was once the CA is out")
	}
}

// Whatever a store holds, a CA that was put in can be taken out.
func FuzzStores(f *testing.F) {
	ca := newCA(f, "added")
	f.Add(encodeCertificate(newCA(f, "own")))
	f.Add(editKeystore(emptyJKS(), [][]byte{{1, 2}}))
	f.Add([]byte("\x30\x29\x02\x01\x03\x30\x24\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\xa0\x17\x04\x15" +
		"\x30\x13\x30\x11\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\xa0\x04\x04\x02\x30\x00"))
	f.Fuzz(func(t *testing.T, store []byte) {
		subjectHash(store)
		// The fuzzer cannot find a JKS file's digest for itself.
		for _, store := range [][]byte{store, append(bytes.Clone(store), jksDigest(store)...)} {
			for _, kind := range storeKinds {
				with := kind.edit(store, [][]byte{ca})
				if with == nil || bytes.Contains(store, ca) {
					continue
				}
				if without := kind.edit(with, nil); without == nil || bytes.Contains(without, ca) || bytes.Contains(without, encodeCertificate(ca)) {
					t.Fatalf("the CA stays in %q", store)
				}
			}
		}
	})
}
