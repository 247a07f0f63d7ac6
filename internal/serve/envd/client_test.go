package envd

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// A client speaks the protocol itself, for what the npm package never sends.
type client struct {
	*testing.T
	url string
}

func serve(t *testing.T, h *Handler, target Target) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.Serve(w, r, target) }))
	t.Cleanup(server.Close)
	return server.URL
}

// request takes headers as pairs of a name and a value.
func (c client) request(method, path string, body io.Reader, headers ...string) *http.Response {
	c.Helper()
	req, _ := http.NewRequestWithContext(c.Context(), method, c.url+path, body)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		c.Fatal(err)
	}
	c.Cleanup(func() { res.Body.Close() })
	return res
}

// want checks a response's status and part of its body, and returns the body.
func (c client) want(res *http.Response, status int, part string) string {
	c.Helper()
	body, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != status || !strings.Contains(string(body), part) {
		c.Fatalf("%s: got %d %q, %v; want %d with %q", res.Request.URL.Path, res.StatusCode, body, err, status, part)
	}
	return string(body)
}

const (
	processes  = "/process.Process/"
	filesystem = "/filesystem.Filesystem/"
)

func (c client) call(path, message string, headers ...string) *http.Response {
	c.Helper()
	return c.request("POST", path, strings.NewReader(message), append([]string{"Content-Type", unaryType}, headers...)...)
}

func (c client) stream(path, message string, headers ...string) *http.Response {
	c.Helper()
	return c.request("POST", path, strings.NewReader(framed(0, message)), append([]string{"Content-Type", streamType}, headers...)...)
}

func (c client) put(path string, content io.Reader, headers ...string) *http.Response {
	c.Helper()
	return c.request("POST", "/files?path="+path, content, append([]string{"Content-Type", "application/octet-stream"}, headers...)...)
}

func (c client) get(path string) *http.Response { return c.request("GET", "/files?path="+path, nil) }

// start runs a script as the SDKs do. fields are more of the request.
func (c client) start(script, fields string, headers ...string) *http.Response {
	c.Helper()
	quoted, _ := json.Marshal(script)
	return c.stream(processes+"Start", `{"process":{"cmd":"/bin/bash","args":["-l","-c",`+string(quoted)+`]}`+fields+`}`, headers...)
}

// next reads one message of a stream, which must hold part.
func (c client) next(res *http.Response, part string) {
	c.Helper()
	if message, err := readFrame(res.Body, "", 1<<20); err != nil || !strings.Contains(string(message), part) {
		c.Fatalf("got %q, %v; want %q", message, err, part)
	}
}

// result reads a process's events up to its end, and returns its output and status.
func (c client) result(res *http.Response) string {
	c.Helper()
	var output strings.Builder
	for {
		var m struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  struct{ Status string }
			}
		}
		message, err := readFrame(res.Body, "", 1<<20)
		if err = cmp.Or(err, json.Unmarshal(message, &m)); err != nil {
			rest, _ := io.ReadAll(res.Body)
			c.Fatalf("after %.200q: %v: %s", output.String(), err, rest)
		}
		output.Write(append(m.Event.Data.Stdout, m.Event.Data.Stderr...))
		if status := m.Event.End.Status; status != "" {
			return output.String() + status
		}
	}
}

func (c client) wantResult(res *http.Response, want string) {
	c.Helper()
	if got := c.result(res); got != want {
		c.Errorf("got %.200q, want %.200q", got, want)
	}
}

// run runs a script that must succeed and print want.
func (c client) run(script, want string, headers ...string) {
	c.Helper()
	c.wantResult(c.start(script, "", headers...), want+"exit status 0")
}
