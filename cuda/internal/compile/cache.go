package compile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster-gpu/muster/internal/codec"
)

const (
	// cacheFormat must change with the Go code that shapes an Image. Headers and flags are hashed.
	cacheFormat = 1
	cacheLimit  = 256 << 20
	// turnTimeout bounds the wait for another process that compiles the same source.
	turnTimeout = 30 * time.Second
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
	defer store.awaitTurn(ctx, key)()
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
	dir := c.CacheDir
	if dir == "" {
		dir = os.Getenv("MUSTER_CACHE_DIR")
	}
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

var builtinDigest = sync.OnceValue(func() []byte {
	hash := sha256.New()
	_ = fs.WalkDir(builtin, ".", func(path string, _ fs.DirEntry, _ error) error {
		text, _ := builtin.ReadFile(path)
		fmt.Fprintf(hash, "%s %d %s", path, len(text), text)
		return nil
	})
	return hash.Sum(nil)
})

func cacheKey(s Source, toolchain []string) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%d %x %q %q %q %q %q %q", cacheFormat, builtinDigest(), standardHeaders,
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

// put does not sync: the checksum catches what a crash leaves behind.
func (c cache) put(key string, image *Image) {
	data, err := codec.Marshal(image)
	if err != nil {
		return
	}
	file, err := os.CreateTemp(c.dir, "partial-")
	if err != nil {
		return
	}
	sum := sha256.Sum256(data)
	_, err = file.Write(append(sum[:], data...))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), filepath.Join(c.dir, key)) != nil {
		_ = os.Remove(file.Name())
	}
	c.trim()
}

// trim removes the entries used least recently until the rest fit the limit.
func (c cache) trim() {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		ours := len(entry.Name()) == 2*sha256.Size || strings.HasPrefix(entry.Name(), "partial-")
		if info, err := entry.Info(); err == nil && ours {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, file := range files {
		if total += file.Size(); total > c.limit {
			_ = os.Remove(filepath.Join(c.dir, file.Name()))
		}
	}
}

// awaitTurn lets one of the ranks that start together compile for them all. Keys share 256 lock
// files, which are never removed, as that would race with the next taker.
func (c cache) awaitTurn(ctx context.Context, key string) (done func()) {
	lock, err := os.OpenFile(filepath.Join(c.dir, "lock-"+key[:2]), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	for ctx.Err() == nil && errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		time.Sleep(5 * time.Millisecond)
	}
	return func() { _ = lock.Close() }
}
