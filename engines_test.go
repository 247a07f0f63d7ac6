package hutch_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

func TestTheCoreOfAnEngineStaysSmall(t *testing.T) {
	if n := reflect.TypeFor[engine.Engine]().NumMethod(); n > 15 {
		t.Errorf("engine.Engine has %d methods; make the new one an optional ability", n)
	}
}

// Code that has an engine's name as a whole string is about to compare with it.
func TestOnlyAnEngineKnowsItsName(t *testing.T) {
	t.Parallel()
	name := regexp.MustCompile(`(?i)^"(docker|podman|kubernetes:?|k8s)"$`)
	// The config package reads Hermes's backend, which is called docker, and has a
	// section of keys called kubernetes. runflags warns of mounted engine sockets.
	exempt := regexp.MustCompile(`^(kube|internal/(engine/(docker|dial)|test|config|sandbox/runflags))$|node_modules$`)
	checked := 0
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && exempt.MatchString(path) {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			return err
		}
		checked++
		ast.Inspect(file, func(node ast.Node) bool {
			if text, ok := node.(*ast.BasicLit); ok && name.MatchString(text.Value) {
				t.Errorf("%s names the engine %s; ask for an ability, a trait or a fact", path, text.Value)
			}
			// One value of the privileges setting is spelt like the engine.
			constant, ok := node.(*ast.ValueSpec)
			return !ok || constant.Names[0].Name != "PrivilegesDocker"
		})
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d files: %v", checked, err)
	}
}
