package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestServeKey(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HUTCH_HOME", dir)
	t.Setenv(keyVariable, "")
	path := filepath.Join(dir, "api-key")
	made, _, err := serveKey()
	if info, statErr := os.Stat(path); err != nil || statErr != nil || info.Mode() != 0o600 || !regexp.MustCompile(`^e2b_[0-9a-f]{40}$`).MatchString(made) {
		t.Fatalf("made %q in %v: %v, %v", made, info, err, statErr)
	}
	os.WriteFile(path, []byte("\uFEFF"+made+"\r\n"), 0o600)
	if got, _, err := serveKey(); got != made || err != nil {
		t.Errorf("read back %q, %v", got, err)
	}
	if warning := keyWarning(made); warning != "" {
		t.Errorf("a new key gets the warning %q", warning)
	}
	for _, own := range []string{"a-key-of-my-own-choosing", "e2b_not-hex-digits-at-all"} {
		os.WriteFile(path, []byte(own), 0o600)
		if got, _, err := serveKey(); got != own || err != nil || !strings.Contains(keyWarning(got), "E2B_VALIDATE_API_KEY") {
			t.Errorf("the key %q gave %q, %v and the warning %q", own, got, err, keyWarning(got))
		}
	}
	os.WriteFile(path, nil, 0o600)
	if _, _, err := serveKey(); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("an empty file gave %v", err)
	}
	for _, weak := range []string{"hunter2", "hunter2 hunter2 hunter2"} {
		t.Setenv(keyVariable, weak)
		if _, _, err := serveKey(); err == nil || !strings.Contains(err.Error(), keyVariable) || strings.Contains(err.Error(), weak) {
			t.Errorf("the key %q gave %v", weak, err)
		}
	}
}

func TestServeNeedsAllOfTLS(t *testing.T) {
	for _, files := range [][2]string{{"cert.pem", ""}, {"", "key.pem"}, {"serve.go", "serve.go"}, {"absent", "absent"}} {
		if _, err := loadCertificate(files[0], files[1]); err == nil || !strings.Contains(err.Error(), "--tls-key") {
			t.Errorf("%q gave %v", files, err)
		}
	}
}
