package egress

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress/scrub"
)

const (
	marker = "HUTCH_EGRESS_PROXY"
	// caVariables each name a file of roots, for one family of programs.
	caVariables = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO " +
		"CARGO_HTTP_CAINFO AWS_CA_BUNDLE DENO_CERT NIX_SSL_CERT_FILE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
)

// Env returns the variables that point a sandbox's programs at the proxy on
// proxyAddr ("host:port") and at the roots in bundlePath. nodeOptions is the
// user's own NODE_OPTIONS, which is kept. The guest writes wget's settings
// beside the bundle.
func Env(proxyAddr, bundlePath, nodeOptions string) map[string]string {
	env := map[string]string{marker: "1", "NODE_OPTIONS": withOpenSSLRoots(nodeOptions)}
	env["SYSTEM_WGETRC"] = path.Join(path.Dir(bundlePath), "wgetrc")
	for name, value := range map[string]string{
		"HTTP_PROXY":  "http://" + proxyAddr,
		"HTTPS_PROXY": "http://" + proxyAddr,
		"NO_PROXY":    "127.0.0.1,localhost,::1,0.0.0.0",
	} {
		env[name], env[strings.ToLower(name)] = value, value
	}
	for name := range strings.FieldsSeq(caVariables) {
		env[name] = bundlePath
	}
	return env
}

// withOpenSSLRoots makes Node read SSL_CERT_FILE. Node will not start with
// both that flag and its opposite.
func withOpenSSLRoots(options string) string {
	// Split keeps runs of spaces, which matter inside quotes.
	words := slices.DeleteFunc(strings.Split(options, " "), func(w string) bool { return w == "--use-bundled-ca" })
	if !slices.Contains(words, "--use-openssl-ca") {
		words = append(words, "--use-openssl-ca")
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

// controls reports whether a variable, in any letter case, steers programs to
// the proxy or its CA.
func controls(name string) bool {
	for known := range strings.FieldsSeq(marker + " HTTP_PROXY HTTPS_PROXY NO_PROXY ALL_PROXY APT_CONFIG SYSTEM_WGETRC " + caVariables) {
		if strings.EqualFold(name, known) {
			return true
		}
	}
	return false
}

// Screen checks variables that are bound for the sandbox. None may override a
// proxy, CA or token variable, or hold a real key. One that does is an error,
// or a notice if the rules are Lenient. source names the setting that they came
// from. No value is quoted.
func (g *Grant) Screen(source string, vars map[string]string) (notices []string, err error) {
	if len(vars) == 0 {
		return nil, nil
	}
	d := g.get()
	leak := d.leakFinder()
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		isToken := func(k key) bool {
			return slices.ContainsFunc(k.Names, func(n string) bool { return strings.EqualFold(n, name) })
		}
		if secret := leak(name); secret != "" {
			err = fmt.Errorf("%s has the real key of %s in a variable's name; remove it from %[1]s", source, secret)
		} else if secret := leak(vars[name]); secret != "" {
			err = fmt.Errorf("%s would put the real key of %s into the sandbox as %s; remove %[3]s from %[1]s, since the sandbox has a stand-in in $%[2]s", source, secret, name)
		} else if d.Shared != "" && strings.Contains(vars[name], string(d.Shared)) {
			err = fmt.Errorf("%s would put the value of %s into the sandbox as %s; remove %[3]s from %[1]s", source, SeedVariable, name)
		} else if slices.ContainsFunc(d.Keys, isToken) {
			err = fmt.Errorf("%s sets %s, which holds the stand-in for an egress secret; remove it from %[1]s", source, name)
		} else if controls(name) {
			err = fmt.Errorf("%s sets %s, which the egress proxy needs; remove it from %[1]s (for a company proxy, set HTTPS_PROXY on the host and egress.upstream_ca)", source, name)
		} else {
			continue
		}
		faults = append(faults, err)
	}
	return d.enforce(faults)
}

// leakFinder returns a function that names the secret whose key is in a text,
// if there is one. A very short key turns up in other text by chance, so it
// counts only as the whole.
func (d *grantData) leakFinder() func(text string) (secret string) {
	var forms []scrub.Pair
	for _, k := range d.Keys {
		for _, value := range k.Values {
			for _, form := range scrub.Forms(value, tokenPrefix) {
				forms = append(forms, scrub.Pair{Old: form.Old, New: k.Names[0]})
			}
		}
	}
	return func(text string) string {
		for _, form := range forms {
			if len(form.Old) >= 8 && strings.Contains(text, form.Old) || strings.TrimSpace(text) == form.Old {
				return form.New
			}
		}
		return ""
	}
}
