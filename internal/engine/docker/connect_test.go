package docker

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/iotest"
)

func TestConnectCarriesBytes(t *testing.T) {
	onEach(t, func(r rig) {
		id := r.start(sleeper())
		ctx, cancel := context.WithCancel(r.ctx)
		stream, err := r.Connect(ctx, id, "", []string{"cat"})
		cancel() // the stream outlives it
		r.ok(err)
		defer context.AfterFunc(r.ctx, func() { stream.Close() })()

		bulk := make([]byte, 16<<20)
		rand.Read(bulk)
		// The first looks like one of Docker's errors; the next are the usual detach keys.
		for _, sent := range [][]byte{[]byte("OCI runtime exec failed: no\r\n"), {0x10}, {0x11}, bulk} {
			go stream.Write(sent)
			got := make([]byte, len(sent))
			if _, err := io.ReadFull(stream, got); err != nil || !bytes.Equal(got, sent) {
				r.Fatalf("%d bytes did not come back: %v", len(sent), err)
			}
		}

		blocked := make(chan error)
		go func() { _, err := stream.Read(bulk[:1]); blocked <- err }()
		r.ok(stream.Close())
		r.ok(stream.Close())
		if err := <-blocked; err == nil {
			r.Error("Read went on after Close")
		}
	})
}

func TestConnectFailures(t *testing.T) {
	onEach(t, func(r rig) {
		id := r.start(sleeper())
		r.ok(r.CopyIn(r.ctx, id, "/", archive(file{"foreign", 0o755, "\x7fELF" + strings.Repeat("\x00", 100)}, file{"plain", 0o644, "x"})))
		for _, c := range []struct{ user, program, want string }{
			{"", "/absent", "no such file"},
			{"", "/foreign", "exec format error"},
			{"", "/plain", "permission denied"},
			{"stranger", "true", "user"},
		} {
			out, err := r.run(id, c.user, c.program)
			if out != "" || err == nil || !strings.Contains(strings.ToLower(err.Error()), c.want) {
				r.Errorf("%+v: got the output %q and the error %v", c, out, err)
			}
		}
		out, err := r.run(id, "5:6", "sh", "-c", "id -u; echo why >&2; yes | head -c 100000 >&2")
		if out != "5\n" || err == nil || !strings.HasPrefix(err.Error(), "why\n") || len(err.Error()) > maxStderr {
			r.Errorf("got the output %q and the error %.40v", out, err)
		}
	})
}

func TestProgramSeesItsClientGo(t *testing.T) {
	const script = "echo ready; cat >/dev/null; touch /$0"
	if endpoint, id, ok := strings.Cut(os.Getenv("HUTCH_TEST_HOLD"), " "); ok {
		e, err := Dial(t.Context(), Options{Endpoint: endpoint})
		check(t, err)
		stream, err := e.Connect(t.Context(), id, "", []string{"sh", "-c", script, "killed"})
		check(t, err)
		io.Copy(os.Stdout, stream)
		return
	}
	onEach(t, func(r rig) {
		id := r.start(sleeper())
		ready := func(from io.Reader) {
			if line, err := bufio.NewReader(from).ReadString('\n'); line != "ready\n" {
				r.Fatalf("got %q, %v", line, err)
			}
		}
		stream, err := r.Connect(r.ctx, id, "", []string{"sh", "-c", script, "closed"})
		r.ok(err)
		ready(stream)
		r.ok(stream.Close())

		holder := exec.CommandContext(r.ctx, os.Args[0], "-test.run=^TestProgramSeesItsClientGo$")
		holder.Env = append(os.Environ(), fmt.Sprintf("HUTCH_TEST_HOLD=%s %s", r.Endpoint(), id))
		stdout, err := holder.StdoutPipe()
		r.ok(err)
		r.ok(holder.Start())
		ready(stdout)
		r.ok(holder.Process.Kill())
		holder.Wait()
		r.await("the end of stdin", func() bool { return r.sh(id, "ls /closed /killed") == "/closed\n/killed" })
	})
}

func frame(source byte, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{source, 0, 0, 0}, uint32(len(data))), data...)
}

func FuzzStream(f *testing.F) {
	f.Add([]byte("out"), []byte("err"), []byte{}, uint8(0))
	f.Add([]byte(""), []byte(""), []byte("Error: plain text\n"), uint8(3))
	f.Add([]byte("a longer piece of output"), []byte(""), []byte{1, 0, 0, 0, 0, 0, 0, 9, 'x'}, uint8(200))
	f.Add([]byte("x"), []byte(""), []byte{2, 0, 0, 0, 0xff, 0xff, 0xff, 0xff}, uint8(1))
	f.Fuzz(func(t *testing.T, out, stderr, rest []byte, size uint8) {
		wire := bytes.Join([][]byte{frame(1, out), frame(1, nil), frame(2, stderr), frame(1, out), frame(1, out), rest}, nil)
		for _, source := range []io.Reader{bytes.NewReader(wire), iotest.OneByteReader(bytes.NewReader(wire))} {
			var got bytes.Buffer
			s := &stream{r: bufio.NewReader(source)}
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, s, make([]byte, int(size)+1))
			want := bytes.Repeat(out, 3)
			if !bytes.HasPrefix(got.Bytes(), want) || len(rest) <= frameHeader && got.Len() != len(want) {
				t.Fatalf("got %q, want %q", got.Bytes(), want)
			}
			if len(rest) == 0 && len(stderr) == 0 && err != nil || len(rest) > 0 && len(rest) < frameHeader && err == nil || len(s.stderr) > maxStderr {
				t.Fatalf("ended with %v", err)
			}
		}
	})
}
