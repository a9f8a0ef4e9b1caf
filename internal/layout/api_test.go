package layout

import (
	"flag"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const apiFile = "api.txt"

var updateAPI = flag.Bool("update-api", false, "rewrite "+apiFile+" from the public packages")

func TestPublicAPIIsAsListed(t *testing.T) {
	exported := publicAPI(t)
	if *updateAPI {
		if err := os.WriteFile(apiFile, []byte(strings.Join(exported, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(apiFile)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.Split(strings.TrimSpace(string(text)), "\n")
	for _, line := range listed {
		if !slices.Contains(exported, line) {
			t.Errorf("removed or changed, which breaks users' programs: %s", line)
		}
	}
	for _, line := range exported {
		if !slices.Contains(listed, line) {
			t.Errorf("not in %s: %s", apiFile, line)
		}
	}
	if t.Failed() {
		t.Log("if that is meant, run: go test ./internal/layout -update-api")
	}
}

// publicAPI returns a sorted line for each exported name, field and method of the packages that users can import.
func publicAPI(t *testing.T) (lines []string) {
	// -e passes over programs that need a build tag.
	args := []string{"list", "-e", "-export", "-f", `{{if and .Name (ne .Name "main")}}{{.ImportPath}} {{.Export}}{{end}}`}
	// Reading the sources here also makes go test notice a change to them.
	for pkg := range imports(t) {
		if !slices.Contains(strings.Split(pkg, "/"), "internal") {
			args = append(args, module+pkg)
		}
	}
	list := exec.CommandContext(t.Context(), "go", args...)
	list.Stderr = t.Output()
	compiled, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(compiled)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(file) }).Import(path)
		if err != nil {
			t.Fatalf("%s does not build: %v", path, err)
		}
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				lines = append(lines, describe(strings.TrimPrefix(path, module)+"."+name, pkg.Scope().Lookup(name))...)
			}
		}
	}
	return slices.Sorted(slices.Values(append(lines, gorgoniaAPI(t)...)))
}

func describe(name string, object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, spell(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{name + " var " + spell(object.Type())}
	case *types.Func:
		return []string{name + " " + spell(object.Type())}
	}
	return describeType(name, types.Unalias(object.Type()))
}

func describeType(name string, t types.Type) (lines []string) {
	_, parameters, generic := strings.Cut(spell(t), "[")
	heading := name + " type "
	if generic {
		heading += "[" + parameters + " "
	}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		lines = append(lines, heading+"struct")
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				kind := "field"
				if field.Embedded() {
					kind = "embedded"
				}
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s.%s %s %s %s", name, field.Name(), kind, spell(field.Type()), fields.Tag(i))))
			}
		}
	} else {
		lines = append(lines, heading+spell(t.Underlying()))
	}
	ofValues := types.NewMethodSet(t)
	for selection := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		method, kind := selection.Obj(), "method"
		if ofValues.Lookup(method.Pkg(), method.Name()) == nil {
			kind = "pointer method"
		}
		if method.Exported() {
			lines = append(lines, fmt.Sprintf("%s.%s %s %s", name, method.Name(), kind, spell(method.Type())))
		}
	}
	return lines
}

func spell(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }

// gorgoniaAPI goes by the source, since the build tag gorgonia compiles only with CUDA's toolkit.
func gorgoniaAPI(t *testing.T) (lines []string) {
	file, err := parser.ParseFile(token.NewFileSet(), "../../cuda/gorgonia.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	ast.FileExports(file)
	for _, declaration := range file.Decls {
		function, ok := declaration.(*ast.FuncDecl)
		if !ok {
			t.Fatal("cuda/gorgonia.go exports more than functions, which this test cannot list")
		}
		name := function.Name.Name
		if function.Recv != nil {
			name = strings.TrimPrefix(types.ExprString(function.Recv.List[0].Type), "*") + "." + name
		}
		lines = append(lines, fmt.Sprintf("cuda.%s gorgonia %s", name, types.ExprString(function.Type)))
	}
	return lines
}
