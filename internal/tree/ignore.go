package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

// ignoreRules are the patterns in force in one folder. Of those that match a path, the last decides.
type ignoreRules struct {
	patterns []pattern
}

type pattern struct {
	gitignore.Pattern
	text  string
	depth int // of the folder whose file holds it
}

// match judges a path by itself. The library would also apply a folder's verdict to all that it holds,
// so that "!*/" would bring back every file. An ignored folder is never entered, so that is not needed.
func (p pattern) match(path []string, isDir bool) gitignore.MatchResult {
	switch last := len(path) - 1; {
	case last < p.depth:
		return gitignore.NoMatch
	case !strings.Contains(strings.TrimRight(p.text, "/ "), "/"):
		return p.Match(append(path[:p.depth:p.depth], path[last]), isDir)
	case !strings.Contains(p.text, "**") && p.Match(path[:last], true) != gitignore.NoMatch:
		return gitignore.NoMatch
	}
	return p.Match(path, isDir)
}

func components(absolute string) []string {
	return strings.FieldsFunc(absolute, func(r rune) bool { return r == '/' })
}

// rulesAbove returns the rules that reach dir from the folders above it in its git repository, if it is in one.
func rulesAbove(dir string) (*ignoreRules, error) {
	var above []string
	top := dir
	for _, err := os.Lstat(filepath.Join(top, ".git")); err != nil; _, err = os.Lstat(filepath.Join(top, ".git")) {
		if top == "/" {
			return &ignoreRules{}, nil
		}
		top = filepath.Dir(top)
		above = append(above, top)
	}
	rules, err := (&ignoreRules{}).reading(top, ".git/info/exclude")
	for _, folder := range slices.Backward(above) {
		if err == nil {
			rules, err = rules.entering(folder)
		}
	}
	// A folder that was asked for by name is sent, even if its repository ignores all of it.
	if err == nil && rules.ignores(dir, true) {
		return &ignoreRules{}, nil
	}
	return rules, err
}

// entering adds a folder's own rules. Those of .musterignore come last, so they can bring back what git ignores.
func (r *ignoreRules) entering(folder string) (*ignoreRules, error) {
	return r.reading(folder, ".gitignore", ".musterignore")
}

func (r *ignoreRules) reading(folder string, files ...string) (*ignoreRules, error) {
	patterns, domain := slices.Clip(r.patterns), components(folder)
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(folder, file))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return nil, err
		}
		for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
			if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && line[0] != '#' {
				patterns = append(patterns, pattern{gitignore.ParsePattern(line, domain), line, len(domain)})
			}
		}
	}
	return &ignoreRules{patterns}, nil
}

func (r *ignoreRules) ignores(absolute string, isDir bool) bool {
	if filepath.Base(absolute) == ".git" {
		return true
	}
	path := components(absolute)
	for _, p := range slices.Backward(r.patterns) {
		if verdict := p.match(path, isDir); verdict != gitignore.NoMatch {
			return verdict == gitignore.Exclude
		}
	}
	return false
}
