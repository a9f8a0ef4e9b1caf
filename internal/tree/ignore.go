package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// ignoreRules are the patterns in force in one folder. Of those that match a path, the last decides,
// and Muster's come after git's, whichever folders they are from.
type ignoreRules struct {
	git, muster []pattern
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
	excluded, err := addPatterns(nil, top, ".git/info/exclude")
	rules := &ignoreRules{git: excluded}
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

// entering adds a folder's own rules.
func (r *ignoreRules) entering(folder string) (*ignoreRules, error) {
	git, err := addPatterns(r.git, folder, ".gitignore")
	if err != nil {
		return nil, err
	}
	muster, err := addPatterns(r.muster, folder, ".musterignore")
	return &ignoreRules{git, muster}, err
}

func addPatterns(patterns []pattern, folder, file string) ([]pattern, error) {
	text, err := os.ReadFile(filepath.Join(folder, file))
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return nil, err
	}
	patterns, depth := slices.Clip(patterns), len(components(folder))
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && line[0] != '#' {
			patterns = append(patterns, parsePattern(line, depth))
		}
	}
	return patterns, nil
}

// ignores judges a path by itself: an ignored folder is never entered.
func (r *ignoreRules) ignores(absolute string, isDir bool) bool {
	if filepath.Base(absolute) == ".git" {
		return true
	}
	names := components(absolute)
	for _, patterns := range [][]pattern{r.muster, r.git} {
		for _, p := range slices.Backward(patterns) {
			if p.matches(names, isDir) {
				return !p.negated
			}
		}
	}
	return false
}
