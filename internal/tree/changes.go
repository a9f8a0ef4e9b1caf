package tree

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Baseline describes the files of a directory as they were before a job ran in it, by their relative paths.
type Baseline map[string]Stamp

// Stamp changes when its file is written or replaced.
type Stamp struct {
	Inode    uint64      `json:"inode"`
	Size     int64       `json:"size"`
	Modified int64       `json:"modified"`
	Mode     fs.FileMode `json:"mode"`
	// Changed is the inode's ctime, which no program can set. It shows a write after which Modified was put back, as by `cp -p`.
	Changed int64 `json:"changed"`
}

// matches reports whether the file at path is as it was when it was stamped.
func (s Stamp) matches(path string) bool {
	now, err := stampOf(path)
	return err == nil && now == s
}

func stampOf(path string) (Stamp, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return Stamp{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return Stamp{Inode: stat.Ino, Size: info.Size(), Modified: info.ModTime().UnixNano(), Mode: info.Mode(), Changed: stat.Ctim.Nano()}, nil
}

// TakeBaseline describes a directory that has just been unpacked. It dates
// the files back a little, so that even a write in the same tick of the clock shows.
func TakeBaseline(dir string) (Baseline, error) {
	baseline, before := Baseline{}, time.Now().Add(-2*time.Second)
	return baseline, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = os.Chtimes(path, time.Time{}, before)
		}
		if err == nil {
			baseline[path[len(dir):]], err = stampOf(path)
		}
		return err
	})
}

// Prune removes from dir all that has not changed since the baseline, and Python's caches of compiled modules.
// If nothing has changed it removes dir too. What it cannot look at or remove stays, and so counts as changed.
func (b Baseline) Prune(dir string) {
	var folders []string
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		old, known := b[path[len(dir):]]
		switch {
		case entry == nil: // dir itself is gone
		case entry.IsDir() && entry.Name() == "__pycache__":
			_ = os.RemoveAll(path)
			return fs.SkipDir
		case entry.IsDir() && known:
			folders = append(folders, path)
		case known && old.matches(path):
			_ = os.Remove(path)
		}
		return nil
	})
	for _, folder := range slices.Backward(folders) {
		_ = os.Remove(folder) // only if it is empty
	}
}
