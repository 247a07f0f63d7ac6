package soak

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch"
)

const apiKey = "e2b_0123456789abcdef0123456789abcdef"

// server is hutch serve, which has a new port after each start.
type server struct {
	cmd *exec.Cmd
	url atomic.Value
}

func (w *world) startServer() {
	cmd := w.hutch("serve", "--listen", "127.0.0.1:0", "-v", w.cfg.Volumes[0])
	cmd.Env = append(cmd.Env, "HUTCH_API_KEY="+apiKey, "HUTCH_SERVE_POOL=1")
	var log strings.Builder
	cmd.Stderr = &log
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		w.t.Fatal(err)
	}
	defer time.AfterFunc(patience, func() { cmd.Process.Kill() }).Stop()
	line, _ := bufio.NewReader(out).ReadString('\n')
	url, ok := strings.CutPrefix(strings.TrimSpace(line), "export E2B_API_URL=")
	if !ok {
		w.t.Fatalf("hutch serve printed %q: %v: %s", line, cmd.Wait(), &log)
	}
	w.server.cmd = cmd
	w.server.url.Store(url)
}

func (w *world) killServer() {
	w.server.cmd.Process.Kill()
	w.server.cmd.Wait()
}

// stopServer first kills the sandboxes, including any whose client never heard of it.
func (w *world) stopServer() {
	var all []served
	if err := w.control("GET", "/v2/sandboxes?state=running,paused", nil, &all); err != nil {
		w.t.Error(err)
	}
	for _, s := range all {
		if err := w.control("DELETE", "/sandboxes/"+s.ID, nil, nil); err != nil && err != errGone {
			w.t.Error(err)
		}
	}
	cmd := w.server.cmd
	cmd.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(patience, func() { cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		w.t.Errorf("hutch serve: %v: %s", err, cmd.Stderr)
	}
}

var errGone = errors.New("the served sandbox is gone")

// request uses a new connection, since Go may repeat a request on an old one.
func (w *world) request(method, path string, header http.Header, body []byte) ([]byte, error) {
	req, err := http.NewRequest(method, w.server.url.Load().(string)+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header, req.Close = header, true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, fmt.Errorf("%w: %v", hutch.ErrLost, err)
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %v", hutch.ErrLost, err)
	case resp.StatusCode == http.StatusNotFound, resp.StatusCode == http.StatusBadGateway:
		return nil, errGone
	case resp.StatusCode >= 300:
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, answer)
	}
	return answer, nil
}

func (w *world) control(method, path string, body []byte, result any) error {
	answer, err := w.request(method, path, http.Header{"X-Api-Key": {apiKey}, "Content-Type": {"application/json"}}, body)
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(answer, result)
}

// served is a program that speaks E2B's protocol, with one sandbox at a time.
type served struct {
	*world
	ID       string `json:"sandboxID"`
	Token    string `json:"envdAccessToken"`
	restarts int64  // of the engine, before the sandbox was made; odd during one
}

func (*served) close() {}

func (s *served) act(c *call, random *rand.Rand) error {
	if id := s.ID; id != "" && random.IntN(60) == 0 {
		s.ID = ""
		if err := s.control("DELETE", "/sandboxes/"+id, nil, nil); err != errGone {
			return err
		}
	}
	if s.ID == "" {
		s.restarts = s.engineRestarts.Load()
		if err := s.control("POST", "/sandboxes", []byte(`{"timeout": 3600}`), s); err != nil {
			return err
		}
	}
	err := s.run(c, s.script(c, random))
	if err != errGone {
		return err
	}
	// Of the faults, only the engine's restart may cost a served sandbox its life.
	if s.ID = ""; s.restarts%2 == 0 && s.restarts == s.engineRestarts.Load() {
		return fmt.Errorf("%w: %v", errWrong, err)
	}
	return errGaveUp
}

// run calls envd's Start, whose messages each have a flag and a length in front.
func (s *served) run(c *call, script string) error {
	c.outcome = uncertain
	start, _ := json.Marshal(map[string]any{"process": map[string]any{"cmd": "/bin/sh", "args": []string{"-c", script}}, "stdin": false})
	events, err := s.request("POST", "/process.Process/Start", http.Header{
		"E2b-Sandbox-Id": {s.ID}, "E2b-Sandbox-Port": {"49983"}, "X-Access-Token": {s.Token},
		"Authorization": {"Basic cm9vdDo="}, "Content-Type": {"application/connect+json"}, // root:
	}, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))), start...))
	if err != nil {
		return err
	}
	var stdout, stderr, message []byte
	for len(events) >= 5 {
		end := min(5+int(binary.BigEndian.Uint32(events[1:])), len(events))
		message, events = events[5:end], events[end:]
		var m struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  *struct{ ExitCode int }
			}
		}
		json.Unmarshal(message, &m)
		stdout, stderr = append(stdout, m.Event.Data.Stdout...), append(stderr, m.Event.Data.Stderr...)
		if end := m.Event.End; end != nil {
			return c.ended(end.ExitCode, string(stdout), string(stderr))
		}
	}
	return fmt.Errorf("the events end with %s", message)
}
