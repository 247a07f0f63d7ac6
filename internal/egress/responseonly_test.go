package egress

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"testing"
)

// The standard logger is the process's, so this test is not parallel.
func TestBytesThatAnswerNoRequestStayOutOfTheStandardLog(t *testing.T) {
	var logged bytes.Buffer
	was := log.Writer()
	log.SetOutput(&logged)
	defer log.SetOutput(was)

	long := strings.Repeat("text\n\n", 20000)
	cases := []struct{ name, method, response, body string }{
		{"a short length", "GET", "200 OK\r\nContent-Length: 2\r\n\r\nok", "ok"},
		{"a long body", "GET", fmt.Sprintf("200 OK\r\nContent-Length: %d\r\n\r\n%s", len(long), long), long},
		{"bare line feeds", "GET", "200 OK\nContent-Length: 0\n\n", ""},
		{"a body for HEAD", "HEAD", "200 OK\r\nContent-Length: 9\r\n\r\n", ""},
		{"a body with 204", "GET", "204 No Content\r\n\r\n", ""},
		{"chunks", "GET", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", "ok"},
		{"trailers", "GET", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nA: b\r\n\r\n", "ok"},
	}
	received, hungUp := make(chan struct{}, 1), make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		var i int
		var late bool
		fmt.Sscanf(req.URL.Path, "/%d/%t", &i, &late)
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		if late {
			io.WriteString(conn, "HTTP/1.1 "+cases[i].response)
			<-received
			io.WriteString(conn, realKey)
		} else {
			io.WriteString(conn, "HTTP/1.1 "+cases[i].response+realKey)
			<-received
		}
		io.Copy(io.Discard, conn)
		hungUp <- struct{}{}
	})
	client := r.client(false)
	for _, base := range []string{"https://api.test:8443", "http://api.test"} {
		for i, c := range cases {
			for _, late := range []bool{false, true} {
				resp := must(client.Do(must(http.NewRequest(c.method, fmt.Sprintf("%s/%d/%t", base, i, late), nil))))
				equal(t, c.name, r.body(resp), c.body)
				received <- struct{}{}
				<-hungUp
			}
		}
	}
	log.SetOutput(was)
	equal(t, "the log", logged.String(), "")
}

func FuzzThroughBlankLine(f *testing.F) {
	f.Add([]byte("a: b\r\n\r\nbody"), 7)
	f.Add([]byte("a\n\nb\n\r\n"), 2)
	f.Fuzz(func(t *testing.T, b []byte, piece int) {
		// However the bytes arrive, a read ends at each blank line.
		for at := 0; at < len(b); {
			end := at + throughBlankLine(b[at:at+min(max(piece, 1), len(b)-at)])
			if end == at {
				t.Fatalf("no progress at %d", at)
			}
			for i := at + 1; i < end; i++ {
				if bytes.HasSuffix(b[:i], []byte("\n\n")) || bytes.HasSuffix(b[:i], []byte("\n\r\n")) {
					t.Fatalf("the read from %d to %d passes a blank line that ends at %d", at, end, i)
				}
			}
			at = end
		}
	})
}
