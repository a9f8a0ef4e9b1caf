package tree

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/internal/units"
)

const maxEntries = 100_000

// Options say what Scan takes.
type Options struct {
	// Ignore leaves out .git, the files that git would not list, and what .musterignore names.
	Ignore bool
	// Limit bounds the files' total size.
	Limit int64
}

// Listing is a directory that has been scanned, and not yet read.
type Listing struct {
	// Skipped says what was left out because it is no folder, file or link that stays inside.
	Skipped []error

	dir     string
	entries []entry
	size    int64
}

// HasFiles reports whether the directory holds a file or a link, and not just folders.
func (l *Listing) HasFiles() bool {
	return slices.ContainsFunc(l.entries, func(e entry) bool { return !e.Mode.IsDir() })
}

// Scan lists dir. Past the limits it fails, naming the largest folders, without having read a file.
func Scan(dir string, options Options) (*Listing, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	l := &Listing{dir: dir}
	var rules *ignoreRules
	if options.Ignore {
		if rules, err = rulesAbove(dir); err == nil {
			rules.sent, err = sentAround(dir)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := l.add("", rules); err != nil {
		return nil, err
	}
	switch {
	case len(l.entries) > maxEntries:
		return nil, fmt.Errorf("it holds over %d files; the most are in %s", maxEntries,
			l.largest(func(entry) int64 { return 1 }, func(n int64) string { return fmt.Sprint(n) }))
	case l.size > options.Limit:
		return nil, fmt.Errorf("it holds %s, and the limit is %s; the largest parts are %s", units.FormatSize(l.size), units.FormatSize(options.Limit),
			l.largest(func(e entry) int64 { return e.Size }, units.FormatSize))
	}
	return l, nil
}

func (l *Listing) add(folder string, rules *ignoreRules) error {
	children, err := os.ReadDir(filepath.Join(l.dir, folder))
	if err == nil && rules != nil {
		rules, err = rules.entering(filepath.Join(l.dir, folder))
	}
	for _, child := range children {
		if err != nil || len(l.entries) > maxEntries {
			break
		}
		name := filepath.Join(folder, child.Name())
		if rules != nil && rules.ignores(filepath.Join(l.dir, name), child.IsDir()) {
			continue
		}
		if err = l.addEntry(name, child); err == nil && child.IsDir() {
			err = l.add(name, rules)
		}
	}
	return err
}

func (l *Listing) addEntry(name string, child fs.DirEntry) error {
	info, err := child.Info()
	if err != nil {
		return err
	}
	e := entry{Path: name, Mode: info.Mode() & (fs.ModeType | fs.ModePerm)}
	var unfit error
	switch e.Mode.Type() {
	case 0:
		e.Size = info.Size()
	case fs.ModeDir:
	case fs.ModeSymlink:
		if e.Target, err = l.readSymlink(name); err != nil {
			return err
		}
		unfit = checkSymlink(name, e.Target)
	default:
		unfit = fmt.Errorf("%s is a socket, pipe or device", name)
	}
	if unfit != nil {
		l.Skipped = append(l.Skipped, unfit)
	} else {
		l.entries, l.size = append(l.entries, e), l.size+e.Size
	}
	return nil
}

// readSymlink makes an absolute link into the directory relative, so that it also works in a copy.
func (l *Listing) readSymlink(name string) (string, error) {
	target, err := os.Readlink(filepath.Join(l.dir, name))
	if relative, inside := relativeTarget(l.dir, name, target); inside {
		return relative, nil
	}
	return target, err
}

// largest names the three heaviest things at the top of the directory.
func (l *Listing) largest(weigh func(entry) int64, format func(int64) string) string {
	weights := map[string]int64{}
	for _, e := range l.entries {
		top, _, _ := strings.Cut(e.Path, "/")
		weights[top] += weigh(e)
	}
	names := slices.SortedFunc(maps.Keys(weights), func(a, b string) int { return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b)) })
	names = names[:min(len(names), 3)]
	for i, name := range names {
		names[i] = fmt.Sprintf("%s (%s)", name, format(weights[name]))
	}
	return strings.Join(names, ", ")
}
