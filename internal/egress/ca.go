package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

const (
	day = 24 * time.Hour
	// Certificates are backdated, and leaves renewed long before they expire,
	// because the clock of an engine's virtual machine drifts.
	backdate  = 7 * day
	leafLife  = 30 * day
	leafReuse = day
	caLife    = 3650 * day
	maxLeaves = 128
)

// An authority is hutch's CA and the leaves that it has signed lately.
type authority struct {
	pem  []byte
	pair tls.Certificate

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// CAPath returns the file that holds the CA's certificate.
func CAPath(dir string) string { return filepath.Join(dir, "ca.crt") }

func caKeyPath(dir string) string { return filepath.Join(dir, "ca.key") }

func loadCA(dir string) (*authority, error) {
	pair, err := tls.LoadX509KeyPair(CAPath(dir), caKeyPath(dir))
	if err == nil && pair.Leaf == nil { // GODEBUG=x509keypairleaf=0
		pair.Leaf, err = x509.ParseCertificate(pair.Certificate[0])
	}
	switch {
	case err != nil:
		return nil, err
	case !pair.Leaf.IsCA:
		return nil, errors.New("the certificate is not a CA's")
	case time.Now().After(pair.Leaf.NotAfter):
		return nil, errors.New("it has expired")
	}
	return &authority{pem: certificatePEM(pair.Leaf.Raw), pair: pair}, nil
}

// ensureCA returns the CA, and makes it if no sandbox has had one.
func ensureCA(dir string) (*authority, error) {
	ca, err := loadCA(dir)
	if err == nil {
		return ca, nil
	}
	// Another process may have written one of the CA's two files and not yet the other.
	err = locked(dir, func() error {
		if ca, err = loadCA(dir); err == nil {
			return nil
		}
		_, statErr := os.Stat(CAPath(dir))
		if ids, _ := sandboxIDs(dir); len(ids) > 0 || !errors.Is(statErr, fs.ErrNotExist) {
			return fmt.Errorf("the egress CA in %s is lost or damaged (%w); run `hutch egress rotate --ca` to make a new one", dir, err)
		}
		if err := writeCA(dir); err != nil {
			return fmt.Errorf("cannot make the egress CA: %w", err)
		}
		ca, err = loadCA(dir)
		return err
	})
	return ca, err
}

// EnsureCA makes the CA on first use, and reports one that is lost or damaged.
func EnsureCA(dir string) error {
	_, err := ensureCA(dir)
	return err
}

// ReplaceCA makes a new CA, whatever state the old one is in. Running proxies
// use it at once, and a sandbox trusts it once it has a new [Grant.Trust].
func ReplaceCA(dir string) error {
	return locked(dir, func() error { return writeCA(dir) })
}

func caTemplate(name string, from, until time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"hutch"}, CommonName: "hutch egress CA " + name},
		NotBefore:             from,
		NotAfter:              until,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
}

func writeCA(dir string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := caTemplate(rand.Text()[:8], time.Now().Add(-backdate), time.Now().Add(caLife))
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := home.WriteFile(caKeyPath(dir), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})); err != nil {
		return err
	}
	return home.WriteFile(CAPath(dir), certificatePEM(cert))
}

// leaf returns a server certificate for a normalized host.
func (a *authority) leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.leaves[host]; c != nil && time.Since(c.Leaf.NotBefore) < backdate+leafReuse {
		return c, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"hutch"}},
		NotBefore:             time.Now().Add(-backdate),
		NotAfter:              time.Now().Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		SubjectKeyId:          []byte(rand.Text()[:20]),
	}
	if len(host) <= 64 { // the most that a common name may have
		template.Subject.CommonName = host
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.pair.Leaf, key.Public(), a.pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	if a.leaves == nil || len(a.leaves) >= maxLeaves {
		a.leaves = map[string]*tls.Certificate{}
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: parsed}
	return a.leaves[host], nil
}
