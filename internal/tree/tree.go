// Package tree moves a directory through a blob store: uploads to the nodes, and ranks' outputs back.
//
// The files' bytes form one stream, cut into blocks, and a manifest lists both. The cuts depend only
// on the files around them, so that after a change the store already has all the other blocks.
package tree

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/codec"
)

type manifest struct {
	Entries []entry       `json:"entries"` // each folder before what it holds
	Blocks  []blob.Digest `json:"blocks"`
}

type entry struct {
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode"`
	Size int64       `json:"size"`
	Link string      `json:"link"`
}

func load(ctx context.Context, store blob.Store, tree blob.Digest) (*manifest, error) {
	data, err := store.Get(ctx, tree)
	if err != nil {
		return nil, err
	}
	return codec.Unmarshal[manifest](data)
}

// Blocks lists the blobs that a tree refers to.
func Blocks(ctx context.Context, store blob.Store, tree blob.Digest) ([]blob.Digest, error) {
	m, err := load(ctx, store, tree)
	if err != nil {
		return nil, err
	}
	return m.Blocks, nil
}

// checkLink accepts a link that cannot lead out of its tree, even through other links: one
// that climbs only at its start, where the folders are real, and no higher than the top.
func checkLink(name, target string) error {
	rest, depth := strings.Split(target, "/"), strings.Count(name, "/")
	for len(rest) > 0 && (rest[0] == "." || rest[0] == "..") {
		if rest[0] == ".." {
			depth--
		}
		rest = rest[1:]
	}
	if path.IsAbs(target) || depth < 0 || strings.Contains("/"+strings.Join(rest, "/")+"/", "/../") {
		return fmt.Errorf("the link %s leads out of the folder, to %s", name, target)
	}
	return nil
}
