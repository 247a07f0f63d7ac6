//go:build linux

package network

import (
	"bytes"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"strings"
)

const (
	// addedMark comes before each certificate that is added to a file of roots.
	addedMark = "# Added by hutch while the sandbox runs.\n"
	pemEnd    = "-----END CERTIFICATE-----\n"
)

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// editBundle edits a file of PEM certificates.
func editBundle(bundle []byte, certs [][]byte) []byte {
	if !bytes.Contains(bundle, []byte("-----BEGIN ")) {
		return nil
	}
	parts := bytes.Split(bundle, []byte(addedMark))
	out := bytes.Clone(parts[0])
	for _, part := range parts[1:] {
		if _, after, ok := bytes.Cut(part, []byte(pemEnd)); ok {
			part = after
		}
		out = append(out, part...)
	}
	for _, cert := range certs {
		if !bytes.HasSuffix(out, []byte("\n")) {
			out = append(out, '\n')
		}
		out = append(append(out, addedMark...), encodeCertificate(cert)...)
	}
	return out
}

// subjectHash returns the name that OpenSSL looks for in a directory of roots, or
// "". It is the start of the SHA-1 of the subject's parts, in lower-case UTF-8.
func subjectHash(der []byte) string {
	type attribute struct {
		Type  asn1.ObjectIdentifier
		Value string `asn1:"utf8"`
	}
	type partSET []attribute // Package asn1 goes by the name's ending.
	var cert struct {
		Signed struct {
			Version                             int `asn1:"optional,explicit,tag:0"`
			Serial, Algorithm, Issuer, Validity asn1.RawValue
			Subject                             []partSET
		}
	}
	if _, err := asn1.Unmarshal(der, &cert); err != nil {
		return ""
	}
	hash := sha1.New()
	for _, part := range cert.Signed.Subject {
		for i := range part {
			part[i].Value = strings.ToLower(strings.Join(strings.Fields(part[i].Value), " "))
		}
		encoded, _ := asn1.Marshal(part)
		hash.Write(encoded)
	}
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(hash.Sum(nil)))
}
