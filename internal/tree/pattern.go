package tree

import (
	"path"
	"strings"
)

// pattern is a line of an ignore file, as gitignore(5) describes it.
type pattern struct {
	globs    []string // one for each name of a path, or anyFolders
	depth    int      // of the folder whose file holds it
	anchored bool     // to that folder; otherwise it matches a path's last name
	negated  bool
	onlyDirs bool
}

const anyFolders = "**"

// toGoGlob rewrites the brackets that git and path.Match spell differently.
var toGoGlob = strings.NewReplacer(
	`\\`, `\\`, `\[`, `\[`, `\-`, `\-`, "[!", "[^", "[-", `[\-`, "-]", `\-]`,
	"[:digit:]", "0-9", "[:lower:]", "a-z", "[:upper:]", "A-Z", "[:alpha:]", "a-zA-Z", "[:alnum:]", "a-zA-Z0-9",
)

func parsePattern(line string, depth int) pattern {
	p := pattern{depth: depth}
	text := strings.TrimRight(line, " ")
	if text != line && strings.HasSuffix(text, `\`) {
		text += " "
	}
	text, p.negated = strings.CutPrefix(text, "!")
	text, p.onlyDirs = strings.CutSuffix(text, "/")
	p.anchored = strings.Contains(text, "/")
	p.globs = strings.Split(toGoGlob.Replace(strings.TrimPrefix(text, "/")), "/")
	return p
}

// matches takes the names of an absolute path that lies below the pattern's folder.
func (p pattern) matches(names []string, isDir bool) bool {
	switch {
	case p.onlyDirs && !isDir || len(names) <= p.depth:
		return false
	case p.anchored:
		return matchNames(p.globs, names[p.depth:])
	}
	return matchNames(p.globs, names[len(names)-1:])
}

func matchNames(globs, names []string) bool {
	switch {
	case len(globs) == 0 || len(names) == 0:
		return len(globs) == len(names)
	case globs[0] == anyFolders: // at the end, it stands for all that is inside
		return len(globs) == 1 || matchNames(globs[1:], names) || matchNames(globs, names[1:])
	}
	matched, _ := path.Match(globs[0], names[0]) // as in git, a malformed pattern matches nothing
	return matched && matchNames(globs[1:], names[1:])
}
