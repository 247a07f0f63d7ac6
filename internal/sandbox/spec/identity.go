package spec

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
)

// Identity tells one sandbox from another. Containers and directories are
// found again by what its methods return, so their results never change.
type Identity struct {
	Home, Profile, SharedKey, Name string
}

// Scope is a label value common to all the names of one Home and profile, or
// of one Home and shared key. It does not reveal the key.
func (id Identity) Scope() string {
	if id.SharedKey != "" {
		return "shared-" + digest(id.Home, "key", id.SharedKey)
	}
	profile := cmp.Or(id.Profile, "default")
	return slug(profile) + "-" + digest(id.Home, "profile", profile)
}

// ID is unique to the scope and name. It is at most 60 bytes of lower-case
// letters, digits and dashes, which suits a path, a container and a label.
func (id Identity) ID() string {
	return slug(id.Name) + "-" + digest(id.Scope(), id.Name)
}

// digest is 96 bits of a hash that keeps its parts apart.
func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return fmt.Sprintf("%.12x", h.Sum(nil))
}

// slug is a short, readable and lossy form of text.
func slug(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool {
		return !('a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9')
	})
	s := strings.ToLower(strings.Join(words, "-"))
	return cmp.Or(strings.TrimRight(s[:min(len(s), 32)], "-"), "x")
}
