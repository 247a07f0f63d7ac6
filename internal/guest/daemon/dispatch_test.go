//go:build linux

package daemon

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// declaredOps reads package wire, so that no second list has to be kept up to date.
func declaredOps(t *testing.T) (ops []wire.Op) {
	names, _ := filepath.Glob("../wire/*.go")
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok {
				continue
			}
			if kind, ok := spec.Type.(*ast.Ident); ok && kind.Name == "Op" {
				op, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
				ops = append(ops, wire.Op(op))
			}
		}
	}
	return ops
}

func TestEveryOpThatAHostSendsHasAHandler(t *testing.T) {
	ops, fromGuest := declaredOps(t), []wire.Op{wire.OpProxy, wire.OpDirect, wire.OpPorts}
	for _, op := range ops {
		if handled := handlers[op] != nil; handled == slices.Contains(fromGuest, op) {
			t.Errorf("%q has a handler: %t", op, handled)
		}
	}
	if len(ops) != len(handlers)+len(fromGuest) {
		t.Errorf("%d ops are declared, and %d are handled", len(ops), len(handlers))
	}
}

func TestAnUnknownOpIsUnsupported(t *testing.T) {
	ours, theirs := net.Pipe()
	defer wire.NewConn(theirs, wire.Guest, new(daemon).handle).Close()
	host := wire.NewConn(ours, wire.Host, nil)
	defer host.Close()
	s, err := host.Open(wire.Request{Op: "teleport"})
	if err == nil {
		_, err = s.RecvReply(nil)
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("the error is %v", err)
	}
}
