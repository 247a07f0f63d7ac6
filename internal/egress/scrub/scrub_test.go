package scrub

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const key = "sk-0123456789/abc+def=ghi?jkl>"

func keySet() *Set { return New(Forms(key, "stand-in-for-the-key")...) }

// checkWriter compares a Writer, fed in pieces, with strings.Replacer.
func checkWriter(t *testing.T, a, b, text string, piece int) {
	if a == "" || b == "" || strings.ContainsAny(a+b+text, "\\\r\n") { // FuzzRespelled has those.
		return
	} else if len(a) < len(b) {
		a, b = b, a
	}
	var out bytes.Buffer
	w := New(Pair{a, "<A>"}, Pair{b, ""}).Writer(&out)
	for p := range slices.Chunk([]byte(text), piece) {
		w.Write(p)
		if held := string(w.held); held != "" && !(len(held) < len(a) && strings.HasPrefix(a, held)) && !(len(held) < len(b) && strings.HasPrefix(b, held)) {
			t.Fatalf("holds %q, which cannot begin %q or %q", held, a, b)
		}
	}
	w.Close()
	if want := strings.NewReplacer(a, "<A>", b, "").Replace(text); out.String() != want {
		t.Fatalf("%q and %q in %q by %d: got %q, want %q", a, b, text, piece, &out, want)
	}
}

func TestWriterAgreesWithReplacer(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	word := func(n int) string {
		b := make([]byte, n)
		for i := range b {
			b[i] = "ab"[r.IntN(2)]
		}
		return string(b)
	}
	for range 2000 {
		size := []int{4, 10, 100}[r.IntN(3)]
		a, b, text := word(1+r.IntN(size)), word(1+r.IntN(size)), ""
		for range r.IntN(8) {
			text += []string{a, b, a[:r.IntN(len(a))], word(r.IntN(9))}[r.IntN(4)]
		}
		checkWriter(t, a, b, text, 1+r.IntN(2*size))
	}
}

func FuzzWriter(f *testing.F) {
	f.Add("secret", "secrets", "a secret, secrets and a sec", uint8(3))
	f.Fuzz(func(t *testing.T, a, b, text string, piece uint8) { checkWriter(t, a, b, text, int(piece)+1) })
}

func TestForms(t *testing.T) {
	set := keySet()
	for _, form := range []string{
		key, "sk-0123456789%2Fabc%2Bdef%3Dghi%3Fjkl%3E", "sk-0123456789%2fabc%2bdef%3dghi%3fjkl%3e",
		`sk-0123456789/abc+def=ghi?jkl\u003e`, `sk-0123456789\/abc+def=ghi?jkl>`,
	} {
		if got := set.String("(" + form + ")"); got != "(stand-in-for-the-key)" {
			t.Errorf("%s: got %s", form, got)
		}
	}
	for _, enc := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
		for _, user := range []string{"", ":", "a:", "ab:"} {
			text := enc.EncodeToString([]byte(user + key + "!"))
			for _, text := range []string{text, Escape(text)} {
				if got := set.String(text); strings.Contains(got, text[8:16]) {
					t.Errorf("%s: got %s", text, got)
				}
			}
		}
	}
	if !set.ContainsFold("X-"+strings.ToUpper(key)) || set.ContainsFold("Content-Type") || New().Contains([]byte(key)) {
		t.Error("Contains or ContainsFold is wrong")
	}
}

func TestCopy(t *testing.T) {
	for _, tt := range []struct {
		coding string
		pack   func(io.Writer) io.WriteCloser
		unpack func(io.Reader) (io.ReadCloser, error)
	}{
		{"gzip", func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }, func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }},
		{"deflate", func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }, zlib.NewReader},
		{"deflate", func(w io.Writer) io.WriteCloser { z, _ := flate.NewWriter(w, 6); return z }, func(r io.Reader) (io.ReadCloser, error) { return flate.NewReader(r), nil }},
	} {
		for _, count := range []int{0, 1, 5000} {
			var packed, out bytes.Buffer
			w := tt.pack(&packed)
			io.WriteString(w, strings.Repeat("a "+key, count))
			w.Close()
			whole := packed.String()
			replaced, err := keySet().Copy(&out, iotest.OneByteReader(&packed), tt.coding, make([]byte, 100<<10))
			if err != nil || replaced != (count > 0) {
				t.Fatalf("%s: %v, %v", tt.coding, replaced, err)
			}
			r, err := tt.unpack(&out)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(r); err != nil || string(got) != strings.Repeat("a stand-in-for-the-key", count) {
				t.Errorf("%s: got %.100q, %v", tt.coding, got, err)
			}
			for _, bad := range []string{whole[:len(whole)-1], whole + key} {
				if _, err := keySet().Copy(io.Discard, strings.NewReader(bad), tt.coding, nil); err == nil {
					t.Errorf("%s: no error for %d bytes of %d", tt.coding, len(bad), len(whole))
				}
			}
		}
	}
}

func TestCopyHasFlatMemory(t *testing.T) {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	w.Write(make([]byte, 1<<20))
	w.Close()
	bomb := bytes.NewReader(bytes.Repeat(member.Bytes(), 8))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := keySet().Copy(io.Discard, bomb, "gzip", nil)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err != nil || used > 2<<20 {
		t.Errorf("8 MiB took %d bytes: %v", used, err)
	}
}

func TestCopyJoinsGzipMembers(t *testing.T) {
	var packed, out bytes.Buffer
	for _, part := range []string{key[:9], key[9:]} {
		w := gzip.NewWriter(&packed)
		w.Comment = key
		io.WriteString(w, part)
		w.Close()
	}
	keySet().Copy(&out, &packed, "gzip", nil)
	r, err := gzip.NewReader(&out)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(r); string(got) != "stand-in-for-the-key" || r.Comment != "" {
		t.Errorf("got %q with the comment %q, %v", got, r.Comment, err)
	}
}

func frame(head byte, payload string) string {
	var b strings.Builder
	writeFrame(&b, head, []byte(payload))
	return b.String()
}

func TestWebSocket(t *testing.T) {
	large := strings.Repeat("x", maxFrame-5)
	set := New(Pair{key, "T"}, Pair{"short", strings.Repeat("y", 200)})
	for in, want := range map[string]string{
		"\x81\x02sk": "\x81\x02sk",
		frame(0x01, "a "+key[:9]) + frame(0x89, key) + frame(0x80, key[9:]): "\x01\x02a \x89\x01T\x80\x01T",
		frame(0x82, "short"):         "\x82\x7e\x00\xc8" + strings.Repeat("y", 200),
		frame(0x88, "\x03\xe8short"): "\x88\x02\x03\xe8",
		frame(0x82, large+key):       "\x02\x7f\x00\x00\x00\x00\x00\x0f\xff\xfb" + large + "\x80\x01T",
	} {
		var out bytes.Buffer
		if err := set.WebSocket(&out, strings.NewReader(in)); err != nil || out.String() != want {
			t.Errorf("%.40q: got %.40q, %v, want %.40q", in, &out, err, want)
		}
	}
	for _, in := range []string{"\xc1\x01x", "\x81\x81maskx", "\x81\x05sk-", "\x81", "\x89\x7e\x00\x80", "\x82\x7f\xff\x00\x00\x00\x00\x00\x00\x00"} {
		var out bytes.Buffer
		if err := set.WebSocket(&out, strings.NewReader(in)); err == nil || out.Len() > 0 {
			t.Errorf("%q: got %q, %v", in, &out, err)
		}
	}
}

func FuzzWebSocket(f *testing.F) {
	f.Add(frame(0x01, "sec") + frame(0x89, "secret") + frame(0x80, "ret"))
	f.Fuzz(func(t *testing.T, in string) {
		var out bytes.Buffer
		New(Pair{"secret", "T"}).WebSocket(&out, strings.NewReader(in))
		message := ""
		for r := bufio.NewReader(&out); ; {
			head, size, err := readFrameHead(r)
			if err == io.EOF {
				return
			}
			payload := make([]byte, size)
			if _, short := io.ReadFull(r, payload); err != nil || short != nil {
				t.Fatal("wrote a bad frame:", err, short)
			}
			if head&control == 0 {
				message += string(payload)
			}
			if strings.Contains(message+" "+string(payload), "secret") {
				t.Fatalf("leaked in %q or %q", message, payload)
			}
			if head&(final|control) == final {
				message = ""
			}
		}
	})
}

func BenchmarkWriter(b *testing.B) {
	random := rand.NewChaCha8([32]byte{})
	noise := func(n int) string {
		raw := make([]byte, n)
		random.Read(raw)
		return base64.StdEncoding.EncodeToString(raw)[:n]
	}
	for _, keys := range []int{1, 12} {
		b.Run(fmt.Sprint(keys, "keys"), func(b *testing.B) {
			var pairs []Pair
			for range keys {
				pairs = append(pairs, Forms("sk-"+noise(40), "stand-in")...)
			}
			w, text := New(pairs...).Writer(io.Discard), []byte(noise(1<<20))
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				w.Write(text)
			}
		})
	}
}
