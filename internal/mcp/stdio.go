package mcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxMessage bounds a line from the client.
const maxMessage = 16 << 20

// A lineFilter answers the lines that are not messages, and passes on the rest. The
// SDK would hang up at the first, and a throwaway sandbox would go with it.
type lineFilter struct {
	lines  *bufio.Reader
	unread []byte

	writing sync.Mutex // the SDK writes a message at a time
	out     io.Writer
}

func newLineFilter(in io.Reader, out io.Writer) *lineFilter {
	return &lineFilter{lines: bufio.NewReader(in), out: out}
}

func (s *lineFilter) transport() sdk.Transport {
	return &sdk.IOTransport{Reader: s, Writer: s, MaxLineLength: -1}
}

func (s *lineFilter) Close() error { return nil }

func (s *lineFilter) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.out.Write(p)
}

func (s *lineFilter) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		line, whole, err := s.readLine()
		if err != nil {
			return 0, err
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
		switch {
		case !whole:
			s.refuse(jsonrpc.CodeInvalidRequest, "the message is over "+byteCount(maxMessage)+", so nothing was done; hutch cp copies large files")
		case len(line) == 0:
		case !json.Valid(line):
			s.refuse(jsonrpc.CodeParseError, "the line is not JSON; send each message as one line")
		case !isMessage(line):
			s.refuse(jsonrpc.CodeInvalidRequest, "the line is not a JSON-RPC 2.0 message")
		default:
			s.unread = append(line, '\n')
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// readLine reads a line of any length, and keeps it if it is within the limit.
func (s *lineFilter) readLine() (line []byte, whole bool, err error) {
	for size := 0; ; {
		piece, more, err := s.lines.ReadLine()
		if err != nil && size == 0 {
			return nil, false, err
		}
		size += len(piece)
		if size <= maxMessage {
			line = append(line, piece...)
		}
		if !more {
			return line, size <= maxMessage, nil
		}
	}
}

// isMessage also takes a batch, which older versions of the protocol allow.
func isMessage(line []byte) bool {
	batch := []json.RawMessage{line}
	if line[0] == '[' {
		batch = nil
		json.Unmarshal(line, &batch)
	}
	for _, message := range batch {
		if _, err := jsonrpc.DecodeMessage(message); err != nil {
			return false
		}
	}
	return len(batch) > 0
}

func (s *lineFilter) refuse(code int64, why string) {
	reply, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": nil, "error": jsonrpc.Error{Code: code, Message: why}})
	s.Write(append(reply, '\n'))
}
