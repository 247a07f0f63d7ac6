package npm

import (
	"net/url"
	"strings"
	"testing"
)

func parsed(text string) config {
	c := config{values: map[string]string{}, env: map[string]string{"TOKEN": "t#1"}}
	c.parse(text)
	return c
}

func TestCredentialsInAnNpmrc(t *testing.T) {
	address := &url.URL{Scheme: "https", Host: "npm.test:8443", Path: "/team/@acme/tool"}
	for text, want := range map[string]string{
		"//npm.test:8443/:_authToken=${TOKEN}":                                "Bearer t#1",
		"//npm.test:8443/team:_authToken = \"a;b\"":                           "Bearer a;b",
		"//npm.test:8443/team/:_authToken=near\n//npm.test:8443/:_auth=far":   "Bearer near",
		"//npm.test:8443/:_auth=YTpi== ; a comment":                           "Basic YTpi==",
		"//npm.test:8443/:username=a\n//npm.test:8443/:_password='Yg=='":      "Basic YTpi",
		"//npm.test/:_authToken=port\n//npm.test:8443/tea:_authToken=prefix":  "",
		"#//npm.test:8443/:_authToken=x\n[s]\n//npm.test:8443/:_authToken=y":  "",
		"_authToken=unscoped\n//npm.test:8443/:_authToken=${NOT_SET_AT_ALL?}": "",
	} {
		if got := parsed(text).authorization(address); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestAMalformedRegistryIsNotQuoted(t *testing.T) {
	_, err := parsed("registry=ada:hunter2@npm.test").registry("tool")
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func FuzzNpmrc(f *testing.F) {
	f.Add("registry=https://a.test/x\nca[]=\"a\\nb\"\n//a.test/:_authToken=${TOKEN}")
	f.Fuzz(func(t *testing.T, text string) {
		c := parsed(text)
		if u, err := c.registry("@acme/tool"); err == nil && c.authorization(u) != "" && !strings.Contains(text, "=") {
			t.Errorf("%q has no setting, and gave credentials", text)
		}
	})
}
