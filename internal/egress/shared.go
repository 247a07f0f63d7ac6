package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/big"
	"strings"
	"time"
)

// SeedVariable holds a secret from which the CA and every sandbox's tokens are
// derived, in place of those in the state directory. It is for processes that
// serve the same sandboxes and share no disk.
const SeedVariable = "HUTCH_EGRESS_SEED"

// A sharedSeed is the value of SeedVariable, or empty.
type sharedSeed string

func findSharedSeed(getenv func(string) string) (sharedSeed, error) {
	const shortest = 32
	value := strings.TrimSpace(getenv(SeedVariable))
	if value != "" && len(value) < shortest {
		return "", fmt.Errorf("%s needs at least %d random characters; make them with openssl rand -hex 32", SeedVariable, shortest)
	}
	return sharedSeed(value), nil
}

func (s sharedSeed) derive(dialOptions string) []byte {
	secret, _ := hkdf.Key(sha256.New, []byte(s), nil, "hutch egress 1 "+dialOptions, seedSize)
	return secret
}

func (s sharedSeed) tokenSeed(sandbox Sandbox) []byte { return s.derive("tokens " + sandbox.ID) }

// authority gives the same certificate each time, byte for byte, so that a
// sandbox's bundle does not change with the process that attaches to it.
func (s sharedSeed) authority() (*authority, error) {
	secret := s.derive("CA")
	secret[0] &= 0x7f // below the order of the curve
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), secret)
	if err != nil {
		return nil, err
	}
	year := func(n int) time.Time { return time.Date(n, 1, 1, 0, 0, 0, 0, time.UTC) }
	template := caTemplate(fmt.Sprintf("%X", s.derive("name")[:4]), year(2020), year(2120))
	template.SerialNumber = big.NewInt(1)
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key) // no randomness: RFC 6979
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &authority{pem: certificatePEM(der), pair: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: cert}}, nil
}
