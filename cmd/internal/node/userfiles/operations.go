package userfiles

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/tree"
)

type operation uint8

const (
	unpack operation = iota + 1
	saveBaseline
	prune
	move
	empty
	readAt
	listFolders
	listTree
	listBlobs
)

// maxBaseline is far more than the baseline of the largest upload takes.
const maxBaseline = 1 << 30

// request is one operation on Path. The daemon and its helpers are one binary, so it needs no version.
type request struct {
	Operation    operation
	Path, Second string
	Digest       blob.Digest
	Offset, Size int64
}

// result has whichever fields its operation fills.
type result struct {
	Folders map[string]bool
	Skipped []string
	Digests []blob.Digest
	Sizes   []int64
	payload []byte // a file's bytes, or a tree's manifest
}

func (q *request) perform(ctx context.Context, blobs blob.Store) (r result, err error) {
	switch q.Operation {
	case unpack:
		err = tree.Unpack(ctx, blobs, q.Digest, q.Path)
	case saveBaseline:
		err = writeBaseline(q.Path, q.Second)
	case prune:
		data, _ := read(q.Second, 0, maxBaseline)
		if baseline, err := codec.Unmarshal[tree.Baseline](data); err == nil {
			baseline.Prune(q.Path)
		}
	case move:
		_ = os.Chmod(filepath.Dir(q.Path), 0o700)
		_ = os.Chmod(q.Path, 0o700) // the rename says whether these mattered
		tree.MakeLinksRelative(q.Path)
		err = os.Rename(q.Path, q.Second)
	case empty:
		err = removeEntries(q.Path)
	case readAt:
		r.payload, err = read(q.Path, q.Offset, q.Size)
	case listFolders:
		r.Folders, err = foldersIn(q.Path)
	case listTree:
		return treeIn(ctx, q.Path)
	case listBlobs:
		sections, err := blob.Dir(q.Path).Sections()
		return resultOf(sections), err
	}
	return r, err
}

func writeBaseline(dir, file string) error {
	baseline, err := tree.TakeBaseline(dir)
	if err != nil {
		return err
	}
	data, err := codec.Marshal(&baseline)
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

// read returns up to size bytes. It does not wait for the writer of a FIFO.
func read(path string, offset, size int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(min(size, info.Size()-offset), 0))
	count, err := file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:count], err
}

func foldersIn(dir string) (map[string]bool, error) {
	entries, err := os.ReadDir(dir)
	folders := map[string]bool{}
	for _, entry := range entries {
		folders[entry.Name()] = entry.IsDir()
	}
	return folders, err
}

func resultOf(sections []blob.Section) (r result) {
	for _, section := range sections {
		r.Digests, r.Sizes = append(r.Digests, section.Digest), append(r.Sizes, section.Size())
	}
	return r
}

func treeIn(ctx context.Context, dir string) (r result, err error) {
	listing, err := tree.Scan(dir, tree.Options{Limit: math.MaxInt64})
	if err != nil {
		return r, err
	}
	for _, skipped := range listing.Skipped {
		r.Skipped = append(r.Skipped, skipped.Error())
	}
	// Programs make their folders as they start. If those counted as outputs, they would hide an earlier attempt's checkpoint.
	if !listing.HasFiles() {
		return r, nil
	}
	sections, err := listing.Sections(ctx)
	if err != nil {
		return r, err
	}
	if sections[0].Size() > blob.MaxSize {
		return r, errors.New("the list of their names is too long")
	}
	r.Sizes = resultOf(sections[1:]).Sizes
	r.payload, err = io.ReadAll(sections[0])
	return r, err
}

func removeEntries(dir string) error {
	_ = os.Chmod(dir, 0o700) // the removals say whether it mattered
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, removeAll(filepath.Join(dir, entry.Name())))
	}
	return err
}

// removeAll also removes folders that a rank has made read-only, as Go's module cache does.
func removeAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // the second try says what is left
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
