package store

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/bytesize"
)

// A blob is stored as numbered parts that each fit a NATS message, and then a head that holds
// its size. Every message has a subject of its own, so writing a blob twice, even at the same
// time, does no harm; the object store would drop the first copy under its readers.
const (
	blobPrefix  = "muster.blob."
	partSize    = 768 << 10
	partsAtOnce = 4
	headPart    = "size"
	// blobRefresh is the age at which Put writes a blob again, so that it lasts another Retention.
	blobRefresh = 24 * time.Hour
)

func blobSubject(digest blob.Digest, part string) string {
	return blobPrefix + string(digest) + "." + part
}

// eachPart calls move for the parts of data, a few at a time.
func eachPart(ctx context.Context, digest blob.Digest, data []byte, move func(ctx context.Context, subject string, part []byte) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(partsAtOnce)
	for start := 0; start < len(data); start += partSize {
		group.Go(func() error {
			return move(ctx, blobSubject(digest, strconv.Itoa(start/partSize)), data[start:min(start+partSize, len(data))])
		})
	}
	return group.Wait()
}

// Put stores a blob, unless the store has it. With Get it makes Store a blob.Store.
func (s *Store) Put(ctx context.Context, data []byte) (blob.Digest, error) {
	if len(data) > blob.MaxSize {
		return "", fmt.Errorf("store a block of %s: the limit is %s", bytesize.Format(int64(len(data))), bytesize.Format(blob.MaxSize))
	}
	digest := blob.Sum(data)
	head, err := s.blobs.last(ctx, blobSubject(digest, headPart))
	if head != nil && time.Since(head.Time) < blobRefresh {
		return digest, nil
	}
	if err == nil {
		err = eachPart(ctx, digest, data, s.blobs.put)
	}
	if err == nil {
		err = s.blobs.put(ctx, blobSubject(digest, headPart), strconv.AppendInt(nil, int64(len(data)), 10))
	}
	switch {
	case err == nil:
		return digest, nil
	case strings.Contains(err.Error(), "maximum bytes exceeded"):
		return "", fmt.Errorf("the coordinator's file store is full; give its data directory a larger disk, or have the nodes read large inputs in place: %w", err)
	}
	return "", fmt.Errorf("send a file to the coordinator: %w", err)
}

// Get returns a blob, checked against its digest.
func (s *Store) Get(ctx context.Context, digest blob.Digest) ([]byte, error) {
	if !digest.Valid() {
		return nil, fmt.Errorf("%q is not a block's digest", digest)
	}
	read := func(ctx context.Context, subject string) ([]byte, error) {
		msg, err := s.blobs.last(ctx, subject)
		if err != nil {
			return nil, fmt.Errorf("fetch a file from the coordinator: %w", err)
		}
		if msg == nil {
			return nil, fmt.Errorf("the coordinator no longer has the block %.12s: files are kept for %d days", digest, Retention/(24*time.Hour))
		}
		return msg.Data, nil
	}
	head, err := read(ctx, blobSubject(digest, headPart))
	if err != nil {
		return nil, err
	}
	size, _ := strconv.Atoi(string(head)) // a damaged size fails the check below
	data := make([]byte, min(max(size, 0), blob.MaxSize))
	err = eachPart(ctx, digest, data, func(ctx context.Context, subject string, part []byte) error {
		stored, err := read(ctx, subject)
		copy(part, stored)
		return err
	})
	if err != nil {
		return nil, err
	}
	if blob.Sum(data) != digest {
		return nil, fmt.Errorf("the coordinator's copy of the block %.12s is damaged", digest)
	}
	return data, nil
}
