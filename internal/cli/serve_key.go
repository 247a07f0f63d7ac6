package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/host/home"
)

const (
	keyVariable = "HUTCH_API_KEY"
	shortestKey = 16
)

// serveKey returns the server's key, and the words that give it to a shell
// without showing it.
func serveKey() (key, inShell string, err error) {
	if key := strings.TrimSpace(os.Getenv(keyVariable)); key != "" {
		return key, `"$` + keyVariable + `"`, checkKey(key, keyVariable)
	}
	dirs, err := home.Find("")
	if err != nil {
		return "", "", err
	}
	path := filepath.Join(dirs.Config, "api-key")
	text, err := home.ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeKey(path); err == nil {
			text, err = home.ReadText(path)
		}
	}
	if err != nil {
		return "", "", fmt.Errorf("cannot keep the server's key: %w; mend that, or set %s", err, keyVariable)
	}
	key = strings.TrimSpace(text)
	return key, `"$(cat '` + strings.ReplaceAll(path, "'", `'\''`) + `')"`, checkKey(key, path)
}

// makeKey writes a key in the form that some SDKs insist on. If another server
// does so first, its key stands.
func makeKey(path string) error {
	secret := make([]byte, 20)
	rand.Read(secret)
	draft := path + "." + rand.Text()
	if err := home.WriteFile(draft, fmt.Appendf(nil, "e2b_%x\n", secret)); err != nil {
		return err
	}
	defer os.Remove(draft)
	if err := os.Link(draft, path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return os.Rename(draft, path) // the file system has no links
}

// keyWarning is what to tell the user of a key that E2B's SDKs may refuse before
// they send it, or "". Such a key still serves every other client.
func keyWarning(key string) string {
	if digits, ok := strings.CutPrefix(key, "e2b_"); ok && strings.Trim(digits, "0123456789abcdef") == "" {
		return ""
	}
	return "E2B's SDKs may refuse this key, because it is not e2b_ and hex digits; " +
		"set E2B_VALIDATE_API_KEY=false for them, or make another with: echo e2b_$(openssl rand -hex 20)"
}

func checkKey(key, source string) error {
	if len(key) < shortestKey || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("the key in %s must be %d or more ASCII characters with no spaces; make one with: echo e2b_$(openssl rand -hex 20)", source, shortestKey)
	}
	return nil
}
