// Package userfiles does the daemon's work in folders that a job controls: it unpacks, moves, reads and removes files.
//
// A job can put a link, a FIFO or a mount anywhere in its folders, so a daemon that is root must not open them. Each
// function takes the folder's owner, and has a helper with that user's id do the work (helper.go, child.go). There is
// one helper for each user, which starts at the first call and ends when idle. With a nil owner the folder is the
// daemon's own, and the daemon does the work itself. Either way the work is in operations.go.
package userfiles

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/node/account"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/tree"
)

// A user can stop their own helper. These bound the calls that have no context to end them.
const (
	readTimeout = time.Minute
	walkTimeout = 10 * time.Minute
)

// Unpack writes a tree into dir.
func Unpack(ctx context.Context, owner *account.Account, blobs blob.Store, digest blob.Digest, dir string) error {
	_, err := do(ctx, owner, blobs, &request{Operation: unpack, Path: dir, Digest: digest})
	return err
}

// SaveBaseline describes the files of dir in a file, for Prune.
func SaveBaseline(ctx context.Context, owner *account.Account, dir, file string) error {
	_, err := do(ctx, owner, nil, &request{Operation: saveBaseline, Path: dir, Second: file})
	return err
}

// Prune removes from dir what has not changed since SaveBaseline. Without a baseline, every file counts as changed.
func Prune(owner *account.Account, dir, file string) error {
	_, err := doWithin(walkTimeout, owner, &request{Operation: prune, Path: dir, Second: file})
	return err
}

// Move renames a folder, even one that is read-only. Its links into itself go on working, also the absolute ones.
func Move(owner *account.Account, from, to string) error {
	_, err := doWithin(walkTimeout, owner, &request{Operation: move, Path: from, Second: to})
	return err
}

// ReadFile returns a file that is no larger than a blob.
func ReadFile(owner *account.Account, path string) ([]byte, error) {
	read, err := doWithin(readTimeout, owner, &request{Operation: readAt, Path: path, Size: blob.MaxSize})
	return read.payload, err
}

// RemoveAll removes a folder, whoever owns it. Only the daemon may be able to write in the folder's parent.
func RemoveAll(dir string) error {
	if err := unix.Rmdir(dir); err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	owner := account.OwnerOf(dir)
	if owner == nil {
		return removeAll(dir)
	}
	if _, err := doWithin(walkTimeout, owner, &request{Operation: empty, Path: dir}); err != nil {
		return err
	}
	return os.Remove(dir)
}

// Folders lists the entries of dir. One that is no folder has false.
func Folders(ctx context.Context, owner *account.Account, dir string) (map[string]bool, error) {
	listed, err := do(ctx, owner, nil, &request{Operation: listFolders, Path: dir})
	return listed.Folders, err
}

// Tree reads a folder, and returns its blobs as tree.Listing.Sections does, or nil if it has no files.
// skipped names what no tree can hold.
func Tree(ctx context.Context, owner *account.Account, dir string) (sections []blob.Section, skipped []string, err error) {
	listed, err := do(ctx, owner, nil, &request{Operation: listTree, Path: dir})
	if err != nil || len(listed.payload) == 0 {
		return nil, listed.Skipped, err
	}
	sections, err = tree.SectionsOf(listed.payload, listed.Sizes, func(path string) io.ReaderAt { return file{owner, filepath.Join(dir, path)} })
	return sections, listed.Skipped, err
}

// Blobs lists those of a blob.Dir.
func Blobs(ctx context.Context, owner *account.Account, dir string) (sections []blob.Section, _ error) {
	listed, err := do(ctx, owner, nil, &request{Operation: listBlobs, Path: dir})
	for i, digest := range listed.Digests {
		if listed.Sizes[i] <= blob.MaxSize { // or else it is no blob, whatever its name
			reader := io.NewSectionReader(file{owner, filepath.Join(dir, string(digest))}, 0, listed.Sizes[i])
			sections = append(sections, blob.Section{Digest: digest, SectionReader: reader})
		}
	}
	return sections, err
}

// file is opened by its owner for each read.
type file struct {
	owner *account.Account
	path  string
}

func (f file) ReadAt(into []byte, offset int64) (int, error) {
	if f.owner == nil {
		return blob.File(f.path).ReadAt(into, offset)
	}
	read, err := doWithin(readTimeout, f.owner, &request{Operation: readAt, Path: f.path, Offset: offset, Size: int64(len(into))})
	if err == nil && len(read.payload) < len(into) {
		err = io.EOF
	}
	return copy(into, read.payload), err
}

func doWithin(timeout time.Duration, owner *account.Account, q *request) (result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return do(ctx, owner, nil, q)
}

func do(ctx context.Context, owner *account.Account, blobs blob.Store, q *request) (result, error) {
	if owner == nil {
		return q.perform(ctx, blobs)
	}
	return ask(ctx, owner, blobs, q)
}
