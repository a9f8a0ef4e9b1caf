package tree

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// MakeLinksRelative rewrites each absolute link that points into dir, so that it still does after dir has been moved.
// A link that it cannot rewrite stays as it is, and Scan then names it as skipped.
func MakeLinksRelative(dir string) {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() { // a link in its place leads to files that are not ours to change
		return
	}
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return
	}
	_ = filepath.WalkDir(dir, func(link string, entry fs.DirEntry, _ error) error {
		if entry == nil || entry.Type() != fs.ModeSymlink {
			return nil
		}
		target, _ := os.Readlink(link)
		for _, top := range []string{dir, resolved} { // a program may have resolved the path that it was given
			if relative, inside := relativeTarget(top, link[len(dir):], target); inside {
				replaceLink(link, relative)
				break
			}
		}
		return nil
	})
}

// relativeTarget returns the relative form of an absolute target that is top or lies in it. name is the link's path from top.
func relativeTarget(top, name, target string) (relative string, inside bool) {
	rest, inside := strings.CutPrefix(target+"/", top+"/")
	if !inside || slices.Contains(strings.Split(rest, "/"), "..") { // after another link, ".." may lead anywhere
		return "", false
	}
	relative, err := filepath.Rel(filepath.Dir(filepath.Join(top, name)), target)
	return relative, err == nil
}

func replaceLink(link, target string) {
	partial := filepath.Join(filepath.Dir(link), ".muster-"+rand.Text())
	if os.Symlink(target, partial) == nil && os.Rename(partial, link) != nil {
		_ = os.Remove(partial)
	}
}
