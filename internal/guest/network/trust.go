//go:build linux

package network

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// WriteTrust writes the bundle, unless it holds trust already: the public
// roots, the image's own, and the ones that the host adds.
func WriteTrust(trust, was []byte) error {
	if _, err := os.Stat(wire.Bundle); err == nil && bytes.Equal(trust, was) {
		return nil
	}
	var bundle []byte
	seen := map[string]bool{}
	add := func(pem []byte) {
		for _, block := range bytes.SplitAfter(pem, []byte("-----END CERTIFICATE-----")) {
			if i := bytes.Index(block, []byte("-----BEGIN CERTIFICATE-----")); i >= 0 && !seen[string(block[i:])] {
				seen[string(block[i:])] = true
				bundle = append(append(bundle, block[i:]...), '\n')
			}
		}
	}
	add(trust)
	for _, path := range []string{wire.Roots, "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"} {
		pem, _ := os.ReadFile(path)
		add(pem)
	}
	// apt and wget take a file of roots only from their settings.
	wgetrc, _ := os.ReadFile("/etc/wgetrc")
	return errors.Join(
		replaceFile(wire.Bundle, bundle),
		replaceFile(wire.AptConf, fmt.Appendf(nil, "Acquire::https::CAInfo %q;\n", wire.Bundle)),
		replaceFile(wire.RunDir+"/wgetrc", fmt.Appendf(wgetrc, "\nca_certificate = %s\n", wire.Bundle)),
	)
}

// replaceFile leaves the old content unless all of the new has been written.
func replaceFile(path string, content []byte) error {
	if err := os.WriteFile(path+".new", content, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
