//go:build linux

package network

import (
	"bytes"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"slices"
)

// Java keeps its roots in a file of one of two formats. They are edited here because
// keytool would take most of a second at each start, and is a program of the sandbox's.

// aliasPrefix begins the name of each entry that hutch adds.
const aliasPrefix = "hutch-egress-"

func entryName(i int) string { return fmt.Sprint(aliasPrefix, i) }

func editKeystore(store []byte, certs [][]byte) []byte {
	if bytes.HasPrefix(store, []byte(jksHead)) {
		return editJKS(store, certs)
	}
	return editPKCS12(store, certs)
}

// A JKS file is jksHead, a count, that many entries, and a digest that depends on its password.
const (
	jksHead        = "\xfe\xed\xfe\xed\x00\x00\x00\x02"
	jksCertificate = 2
)

func jksDigest(content []byte) []byte {
	sum := sha1.Sum(slices.Concat(utf16BE("changeit"), []byte("Mighty Aphrodite"), content))
	return sum[:]
}

func utf16BE(ascii string) (wide []byte) {
	for _, c := range []byte(ascii) {
		wide = append(wide, 0, c)
	}
	return wide
}

// editJKS edits a store of certificates alone, with the password that Java ships.
func editJKS(store []byte, certs [][]byte) []byte {
	start, end := len(jksHead)+4, len(store)-sha1.Size
	if end < start || !bytes.Equal(store[end:], jksDigest(store[:end])) {
		return nil
	}
	rest, whole := store[start:end], true
	take := func(n uint64) (taken []byte) {
		if whole = whole && n <= uint64(len(rest)); whole {
			taken, rest = rest[:n], rest[n:]
		}
		return taken
	}
	number := func(size uint64) (n uint64) {
		for _, b := range take(size) {
			n = n<<8 | uint64(b)
		}
		return n
	}
	var entries [][]byte
	for len(rest) > 0 {
		entry := rest
		kind, name := number(4), take(number(2))
		take(8)         // when it was added
		take(number(2)) // the certificate's type
		take(number(4)) // the certificate
		if !whole || kind != jksCertificate {
			return nil
		} else if !bytes.HasPrefix(name, []byte(aliasPrefix)) {
			entries = append(entries, entry[:len(entry)-len(rest)])
		}
	}
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	for i, cert := range certs {
		entry := text(be.AppendUint64(text(be.AppendUint32(nil, jksCertificate), entryName(i)), 0), "X.509")
		entries = append(entries, append(be.AppendUint32(entry, uint32(len(cert))), cert...))
	}
	out := append(be.AppendUint32([]byte(jksHead), uint32(len(entries))), slices.Concat(entries...)...)
	return append(out, jksDigest(out)...)
}

// These are the parts of a PKCS #12 file (RFC 7292) that has no password.
type (
	pfx struct {
		Version int
		Safes   octets
		MAC     asn1.RawValue `asn1:"optional"`
	}
	// octets is both a ContentInfo of plain data and a CertBag.
	octets struct {
		Type    asn1.ObjectIdentifier
		Content []byte `asn1:"explicit,tag:0"`
	}
	safeBag struct {
		Type       asn1.ObjectIdentifier
		Value      octets         `asn1:"explicit,tag:0"`
		Attributes []bagAttribute `asn1:"set"`
	}
	bagAttribute struct {
		Type   asn1.ObjectIdentifier
		Values []asn1.RawValue `asn1:"set"`
	}
)

// editPKCS12 edits a store that has no password, as Java has shipped since version 18.
func editPKCS12(store []byte, certs [][]byte) []byte {
	read := func(der []byte, into any) bool {
		rest, err := asn1.Unmarshal(der, into)
		return err == nil && len(rest) == 0
	}
	var file pfx
	var safes []octets
	if !read(store, &file) || file.MAC.FullBytes != nil || !read(file.Safes.Content, &safes) || len(safes) == 0 {
		return nil
	}
	ours := func(bag asn1.RawValue) bool { return bytes.Contains(bag.FullBytes, utf16BE(aliasPrefix)) }
	for i := range safes {
		var bags []asn1.RawValue
		if !read(safes[i].Content, &bags) {
			return nil
		}
		bags = slices.DeleteFunc(bags, ours)
		for n := 0; i == 0 && n < len(certs); n++ {
			bags = append(bags, trustedBag(entryName(n), certs[n]))
		}
		safes[i].Content, _ = asn1.Marshal(bags)
	}
	file.Safes.Content, _ = asn1.Marshal(safes)
	out, _ := asn1.Marshal(file)
	return out
}

// trustedBag has the attribute of Oracle's without which Java does not trust a certificate.
func trustedBag(name string, cert []byte) asn1.RawValue {
	var (
		certBag      = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 3}
		x509         = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 22, 1}
		friendlyName = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 20}
		trustedFor   = asn1.ObjectIdentifier{2, 16, 840, 1, 113894, 746875, 1, 1}
	)
	anyUse, _ := asn1.Marshal(asn1.ObjectIdentifier{2, 5, 29, 37, 0})
	bag, _ := asn1.Marshal(safeBag{certBag, octets{x509, cert}, []bagAttribute{
		{friendlyName, []asn1.RawValue{{Tag: asn1.TagBMPString, Bytes: utf16BE(name)}}},
		{trustedFor, []asn1.RawValue{{FullBytes: anyUse}}},
	}})
	return asn1.RawValue{FullBytes: bag}
}
