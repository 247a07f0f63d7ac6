package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// envdPeer measures E2B's envd, if it was given. envd runs in a container with
// no network, because it would serve commands on any interface. Its client runs
// there too, which spares it the way through the engine that hutch pays for.
func envdPeer(b *bench) error {
	if b.envd == "" {
		return nil
	}
	envd, err := filepath.Abs(b.envd)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	id, err := b.container("--network", "none", "-v", envd+":/envd:ro", "-v", self+":/bench:ro")
	if err == nil {
		_, err = b.docker("exec", "-d", id, "/envd", "-isnotfc", "-no-cgroups")
	}
	if err != nil {
		return err
	}
	box, err := b.open(b.cfg)
	if err != nil {
		return err
	}
	var ours, login, plain samples
	for range 5 {
		var round struct{ Login, Plain samples }
		out, err := b.docker("exec", id, "/bench", "-envd-client")
		if err == nil {
			err = json.Unmarshal([]byte(out), &round)
		}
		if err == nil {
			err = ours.take(envdTurns, 0, b.noOp(box))
		}
		if err != nil {
			return err
		}
		login, plain = append(login, round.Login...), append(plain, round.Plain...)
	}
	reportFaster("beside envd, as its SDK asks", ours, login, 1)
	reportFaster("beside envd, with no login shell", ours, plain, 1)
	return nil
}

const envdTurns = 100

// envdClient prints the times of envd's commands.
func envdClient() error {
	for start := time.Now(); envdRun("-c") != nil && time.Since(start) < 10*time.Second; {
		time.Sleep(50 * time.Millisecond)
	}
	var round struct{ Login, Plain samples }
	if err := round.Login.take(envdTurns, 0, func() error { return envdRun("-l", "-c") }); err != nil {
		return err
	}
	if err := round.Plain.take(envdTurns, 0, func() error { return envdRun("-c") }); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(round)
}

func envdRun(flags ...string) error {
	start, _ := json.Marshal(map[string]any{"process": map[string]any{"cmd": "/bin/bash", "args": append(flags, "true")}, "stdin": false})
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))), start...)
	req, err := http.NewRequest("POST", "http://127.0.0.1:49983/process.Process/Start", bytes.NewReader(frame))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/connect+json")
	req.SetBasicAuth("root", "")
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	events, err := io.ReadAll(res.Body)
	if err == nil && !bytes.Contains(events, []byte("exit status 0")) {
		return fmt.Errorf("envd answered %q", events)
	}
	return err
}
