package egress

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

// PublicRoots returns, as PEM, the roots that the host trusts, or Mozilla's if
// it has no file of them. It takes about a millisecond.
func PublicRoots() []byte {
	return rootsFrom(
		os.Getenv("SSL_CERT_FILE"),
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem",
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/cert.pem",
	)
}

func rootsFrom(paths ...string) []byte {
	for _, path := range paths {
		b, _ := os.ReadFile(path)
		if roots := certificatesIn(b); roots != nil {
			return roots
		}
	}
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // PEM cannot carry a constraint
			roots = append(roots, certificatePEM(root.Certificate)...)
		}
	}
	return roots
}

// rootPool returns the roots that upstream servers are verified against.
func rootPool(extra []byte) *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil || runtime.GOOS == "linux" && pool.Equal(x509.NewCertPool()) {
		pool = x509.NewCertPool()
		pool.AppendCertsFromPEM(PublicRoots())
	}
	pool.AppendCertsFromPEM(extra)
	return pool
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// certificatesIn returns the certificates of a PEM file and nothing else: the
// result goes into the sandbox, and such files often hold a private key too.
func certificatesIn(b []byte) (certs []byte) {
	// A bundle that was joined from several files may have a byte order mark before each.
	b = bytes.ReplaceAll(b, []byte("\ufeff"), nil)
	for block, rest := pem.Decode(b); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certs = append(certs, certificatePEM(block.Bytes)...)
		}
	}
	return certs
}

func readUpstreamCA(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	b, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("egress.upstream_ca: %w; name a PEM file of certificates", err)
	}
	text, _ := home.DecodeText(b) // A file that is not text may be DER.
	certs := certificatesIn([]byte(text))
	if block, _ := pem.Decode(certs); block != nil {
		b = block.Bytes
	} else {
		certs = certificatePEM(b)
	}
	if _, err := x509.ParseCertificate(b); err != nil {
		return nil, fmt.Errorf("egress.upstream_ca: %s holds no certificate that can be read; name a PEM file of certificates", path)
	}
	return certs, nil
}
