// Package layout tests who may import whom, and that the Go names in the manual exist.
// docs/architecture.md gives the reasons.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/muster-gpu/muster/"

// rows lists the packages from the top down. Each may import only from later rows, and from its own folder.
var rows = [][]string{
	{"cmd/muster", "cmd/node", "cmd/coordinator"},
	{"cmd/internal/cli"},
	{"cmd/internal/coordinator", "cmd/internal/node"},
	{"cmd/internal/dashboard", "cmd/internal/doctor", "examples", "python", "scripts"},
	{"cmd/internal/inventory", "cmd/internal/lease", "cmd/internal/offer", "cmd/internal/plot", "cmd/internal/serve", "cmd/internal/version"},
	{"cmd/internal/hang"},
	{"client", "bench"},
	{"internal/api"},
	{"cluster", "scheduler", "collective"},
	{"nccl"},
	{"cuda"},
	{"internal/store", "internal/kernel", "internal/tree"},
	{"internal/wire", "internal/rendezvous", "internal/dl", "internal/datadir"},
	{"internal/resolved"},
	{"internal/codec", "internal/blob", "internal/ports", "internal/scalar"},
	{"job"},
	{"dtype", "internal/backoff", "internal/environ", "internal/naming", "internal/ncclconf", "internal/redial", "internal/reduction", "internal/tunnel", "internal/units"},
	{"internal/lazy"},
}

// testOnly packages may be imported by no other file than a test's.
var testOnly = []string{"internal/testrig", "test"}

func within(pkg, root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") }

func isTestOnly(pkg string) bool {
	return slices.ContainsFunc(testOnly, func(root string) bool { return within(pkg, root) })
}

func rootOf(pkg string) (root string, row int) {
	for row, roots := range rows {
		if at := slices.IndexFunc(roots, func(root string) bool { return within(pkg, root) }); at >= 0 {
			return roots[at], row
		}
	}
	return "", -1
}

// imports returns what each package's files import, under any build tags, leaving out its tests.
func imports(t *testing.T) map[string][]string {
	found := map[string][]string{}
	err := filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "testdata" || entry.Name() == ".git" || path == "../../build"):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		pkg := strings.TrimPrefix(filepath.Dir(path), "../../")
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			found[pkg] = append(found[pkg], imported)
		}
		return nil
	})
	if err != nil || len(found["collective"]) == 0 {
		t.Fatalf("found %d packages: %v", len(found), err)
	}
	return found
}

func TestImportsGoDown(t *testing.T) {
	for pkg, list := range imports(t) {
		if isTestOnly(pkg) {
			continue
		}
		root, row := rootOf(pkg)
		if row < 0 {
			t.Errorf("%s is in no row", pkg)
		}
		for _, imported := range list {
			target, ours := strings.CutPrefix(imported, module)
			if _, targetRow := rootOf(target); ours && !within(target, root) && targetRow <= row {
				t.Errorf("%s imports %s, which is not below it", pkg, target)
			}
			if ours && isTestOnly(target) {
				t.Errorf("%s imports %s, which is for tests", pkg, target)
			}
			if ours && root == "examples" && strings.Contains(target, "internal/") {
				t.Errorf("%s imports %s, which users cannot", pkg, target)
			}
		}
	}
}

func TestWhatUsersLinkStaysSmall(t *testing.T) {
	all := imports(t)
	for pkg, forbidden := range map[string][]string{
		"collective":               {"github.com/nats-io", "github.com/hashicorp"},
		"cuda":                     {"github.com/nats-io", "github.com/hashicorp"},
		"client":                   {"github.com/nats-io/nats-server", module + "cuda", module + "internal/store", module + "internal/wire"},
		"cmd/internal/coordinator": {module + "cuda"},
		"scheduler":                {"github.com/nats-io"},
	} {
		reached := []string{module + pkg}
		for i := 0; i < len(reached); i++ {
			if slices.ContainsFunc(forbidden, func(root string) bool { return within(reached[i], root) }) {
				t.Errorf("%s links %s", pkg, reached[i])
			}
			for _, imported := range all[strings.TrimPrefix(reached[i], module)] {
				if !slices.Contains(reached, imported) {
					reached = append(reached, imported)
				}
			}
		}
	}
}
