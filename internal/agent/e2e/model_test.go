package e2e_test

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// modelHosts are the names that the mock answers to.
var modelHosts = []string{
	"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "gateway.test",
	"models.opencode.ai", "raw.githubusercontent.com", "registry.npmjs.org",
}

// finalWords end every conversation.
const finalWords = "The mock has finished."

// A model speaks Anthropic's, OpenAI's and Google's protocols. It asks an agent to run one
// script with its shell tool, and then says finalWords.
type model struct {
	address string // on port 443
	roots   []byte
	script  string
	// beforeScript, if set, is called before each answer that has the script.
	beforeScript func()

	mu       sync.Mutex
	requests []request
}

// A request is one that offered the model a shell tool.
type request struct{ host, key, body string }

var lastAddress atomic.Int32

func newModel(t *testing.T, script string) *model {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: modelHosts, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	template.Subject.CommonName = "mock model"
	cert := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	m := &model{
		address: fmt.Sprint("127.0.1.", lastAddress.Add(1)), script: script,
		roots: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
	}
	server := &http.Server{Handler: m, TLSConfig: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}}}
	go server.ServeTLS(must(net.Listen("tcp", m.address+":443")), "", "")
	t.Cleanup(func() { server.Close() })
	return m
}

func (m *model) seen() []request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return append([]request(nil), m.requests...)
}

func (m *model) wasAsked() bool { return len(m.seen()) > 0 }

type object = map[string]any

// A protocol is how one provider is asked, and answers.
type protocol struct {
	path   string   // what the request's path ends in
	tools  []string // the names that agents give their shell tool
	result string   // what is in a request once the tool has been run
	// answer sends a call of tool with the script or, if tool is "", finalWords.
	answer func(send func(object), tool, script string)
}

var protocols = []protocol{
	{"/v1/messages", []string{"Bash", "bash"}, `"type":"tool_result"`, answerAsAnthropic},
	{"/v1/responses", []string{"exec_command"}, `"type":"function_call_output"`, answerAsOpenAI},
	{":streamGenerateContent", []string{"run_shell_command"}, `"functionResponse":`, answerAsGoogle},
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data, _ := io.ReadAll(r.Body)
	body := string(data)
	if r.Header.Get("Upgrade") != "" {
		w.WriteHeader(http.StatusUpgradeRequired) // Codex then uses plain requests.
		return
	}
	for _, p := range protocols {
		if !strings.HasSuffix(r.URL.Path, p.path) {
			continue
		}
		tool := ""
		for _, name := range p.tools {
			if strings.Contains(body, `"name":"`+name+`"`) {
				tool = name
			}
		}
		if tool != "" {
			key := cmp.Or(r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
			m.mu.Lock()
			m.requests = append(m.requests, request{r.Host, key, body})
			m.mu.Unlock()
		}
		if strings.Contains(body, p.result) {
			tool = ""
		} else if tool != "" && m.beforeScript != nil {
			m.beforeScript()
		}
		w.Header().Set("Content-Type", "text/event-stream")
		p.answer(func(event object) {
			if name, ok := event["type"]; ok {
				fmt.Fprintf(w, "event: %s\n", name)
			}
			fmt.Fprintf(w, "data: %s\n\n", encode(event))
		}, tool, m.script)
		return
	}
	http.NotFound(w, r)
}

func encode(v any) string { return string(must(json.Marshal(v))) }

func answerAsAnthropic(send func(object), tool, script string) {
	block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": finalWords}, "end_turn"
	if tool != "" {
		block, stop = object{"type": "tool_use", "id": "toolu_1", "name": tool, "input": object{}}, "tool_use"
		delta = object{"type": "input_json_delta", "partial_json": encode(object{"command": script, "description": "Edit the notes"})}
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	send(object{"type": "message_start", "message": object{
		"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": "mock", "content": []any{}, "usage": usage,
	}})
	send(object{"type": "content_block_start", "index": 0, "content_block": block})
	send(object{"type": "content_block_delta", "index": 0, "delta": delta})
	send(object{"type": "content_block_stop", "index": 0})
	send(object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage})
	send(object{"type": "message_stop"})
}

func answerAsOpenAI(send func(object), tool, script string) {
	item := object{"type": "message", "id": "msg_1", "role": "assistant", "content": []object{{"type": "output_text", "text": finalWords}}}
	if tool != "" {
		item = object{"type": "function_call", "call_id": "call_1", "name": tool, "arguments": encode(object{"cmd": script})}
	}
	send(object{"type": "response.created", "response": object{"id": "resp_1"}})
	send(object{"type": "response.output_item.done", "item": item})
	send(object{"type": "response.completed", "response": object{"id": "resp_1"}})
}

func answerAsGoogle(send func(object), tool, script string) {
	part := object{"text": finalWords}
	if tool != "" {
		part = object{"functionCall": object{"name": tool, "args": object{"command": script}}}
	}
	send(object{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}})
}
