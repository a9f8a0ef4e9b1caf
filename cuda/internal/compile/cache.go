package compile

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/muster-gpu/muster/internal/backoff"
	"github.com/muster-gpu/muster/internal/codec"
)

const (
	// cacheFormat must change with the Go code that shapes an Image. Headers and flags are hashed.
	cacheFormat = 6
	cacheLimit  = 256 << 20
	// lockTimeout bounds the wait for another process that compiles the same source.
	lockTimeout = 30 * time.Second
)

// cache is a folder of images. It only saves time: whatever goes wrong with it, the source is compiled.
type cache struct {
	dir   string
	limit int64
}

// cached returns the image that build makes, where toolchain is all that it depends on beside the source.
func (c Compiler) cached(ctx context.Context, source Source, toolchain []string, build func() (*Image, error)) (*Image, error) {
	if err := errors.Join(ctx.Err(), source.check()); err != nil {
		return nil, err
	}
	store, ok := c.openCache()
	if !ok || source.has("-I", "-include") { // files read from disk are no part of the key
		return build()
	}
	key := cacheKey(source, toolchain)
	if image := store.get(key); image != nil {
		return image, nil
	}
	defer store.lock(ctx, key)()
	if image := store.get(key); image != nil {
		return image, nil
	}
	image, err := build()
	if err == nil {
		store.put(key, image)
	}
	return image, err
}

func (c Compiler) openCache() (cache, bool) {
	dir := cmp.Or(c.CacheDir, os.Getenv("MUSTER_CACHE_DIR"))
	if dir == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return cache{}, false
		}
		dir = filepath.Join(user, "muster")
	}
	dir = filepath.Join(dir, "kernels")
	_ = os.MkdirAll(dir, 0o700)
	// The folder holds code that this process will run, so nobody else may write to it.
	var stat syscall.Stat_t
	private := syscall.Stat(dir, &stat) == nil && int(stat.Uid) == os.Geteuid() && stat.Mode&0o022 == 0
	return cache{dir, cacheLimit}, private
}

func cacheKey(s Source, toolchain []string) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%d %x %q %q %q %q %q %q", cacheFormat, sha256.Sum256([]byte(builtinText())), standardHeaders,
		toolchain, s.name(), s.files(), s.Options, s.Instances) // fmt prints maps in key order
	return hex.EncodeToString(hash.Sum(nil))
}

// get returns nil for an entry that is absent or damaged.
func (c cache) get(key string) *Image {
	path := filepath.Join(c.dir, key)
	data, err := os.ReadFile(path)
	if err != nil || len(data) < sha256.Size {
		return nil
	}
	if sum := sha256.Sum256(data[sha256.Size:]); !bytes.HasPrefix(data, sum[:]) {
		return nil
	}
	image, err := codec.Unmarshal[Image](data[sha256.Size:])
	if err != nil {
		return nil
	}
	_ = os.Chtimes(path, time.Time{}, time.Now())
	return image
}

// put neither syncs nor renames: the checksum catches an entry that is half written, or that a crash cut short.
func (c cache) put(key string, image *Image) {
	data, err := codec.Marshal(image)
	if err != nil {
		return
	}
	sum := sha256.Sum256(data)
	_ = os.WriteFile(filepath.Join(c.dir, key), append(sum[:], data...), 0o600)
	c.trim()
}

// trim removes the entries used least recently until the rest fit the limit.
func (c cache) trim() {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && len(entry.Name()) == 2*sha256.Size {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, file := range files {
		total += file.Size()
		if total > c.limit {
			_ = os.Remove(filepath.Join(c.dir, file.Name()))
		}
	}
}

// lock lets one of the ranks that start together compile for them all; if it fails, each compiles for itself.
// Keys share 256 lock files, which are never removed, as that would race with the next process to lock one.
func (c cache) lock(ctx context.Context, key string) (done func()) {
	lock, err := os.OpenFile(filepath.Join(c.dir, "lock-"+key[:2]), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for range (backoff.Policy{First: 5 * time.Millisecond}).Tries(ctx) {
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
	}
	return func() { _ = lock.Close() }
}
