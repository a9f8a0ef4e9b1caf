package store

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/bytesize"
)

// A blob is stored as numbered parts that each fit a NATS message, and then a head that holds
// its size and age. Every message has a subject of its own, so writing a blob twice, even at the same
// time, does no harm; the object store would drop the first copy under its readers.
const (
	blobPrefix  = "muster.blob."
	partSize    = 512 << 10 // fits a message also as JSON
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
func (s *Store) Put(ctx context.Context, data []byte) (digest blob.Digest, err error) {
	err = s.patiently(ctx, func() error {
		digest, err = s.putBlob(ctx, data)
		return err
	})
	return digest, err
}

func (s *Store) putBlob(ctx context.Context, data []byte) (blob.Digest, error) {
	if len(data) > blob.MaxSize {
		return "", fmt.Errorf("store a block of %s: the limit is %s", bytesize.Format(int64(len(data))), bytesize.Format(blob.MaxSize))
	}
	digest := blob.Sum(data)
	head, err := s.blobs.last(ctx, blobSubject(digest, headPart))
	if head != nil && s.renew(ctx, digest, head) {
		return digest, nil
	}
	written := time.Now().Unix()
	if err == nil {
		err = eachPart(ctx, digest, data, func(ctx context.Context, subject string, part []byte) error { return s.blobs.put(ctx, subject, part) })
	}
	if err == nil {
		err = s.blobs.put(ctx, blobSubject(digest, headPart), fmt.Append(nil, len(data), written))
	}
	switch {
	case err == nil:
		return digest, nil
	case strings.Contains(err.Error(), "maximum bytes exceeded"):
		return "", fmt.Errorf("the coordinator's file store is full; give its data directory a larger disk, or have the nodes read large inputs in place: %w", err)
	}
	return "", fmt.Errorf("send a file to the coordinator: %w", err)
}

// renew reports whether a stored blob will last as a new one would. It writes the head again, so that a sweep sees it is in use.
// It does so however young the head looks, since the head's time is by the store's clock and not by ours.
func (s *Store) renew(ctx context.Context, digest blob.Digest, head *jetstream.RawStreamMsg) bool {
	size, written := readHead(head)
	if time.Since(written) >= blobRefresh {
		return false
	}
	// A crash can bring back the replaced head of a swept blob, without its parts.
	info, err := s.blobs.info(ctx, jetstream.WithSubjectFilter(blobSubject(digest, "*")))
	if parts := (size + partSize - 1) / partSize; err != nil || len(info.State.Subjects) <= parts {
		return false
	}
	err = s.blobs.put(ctx, head.Subject, head.Data, jetstream.WithExpectLastSequencePerSubject(head.Sequence))
	if err != nil { // which is as good if another has just written it
		newer, _ := s.blobs.last(ctx, head.Subject)
		return newer != nil && newer.Sequence > head.Sequence
	}
	return true
}

// readHead returns a blob's size and when its parts were written. A damaged head gives what fails every later check.
func readHead(head *jetstream.RawStreamMsg) (size int, written time.Time) {
	var seconds int64
	_, _ = fmt.Sscan(string(head.Data), &size, &seconds)
	return min(max(size, 0), blob.MaxSize), time.Unix(seconds, 0)
}

// Get returns a blob, checked against its digest.
func (s *Store) Get(ctx context.Context, digest blob.Digest) (data []byte, err error) {
	err = s.patiently(ctx, func() error {
		data, err = s.getBlob(ctx, digest)
		return err
	})
	return data, err
}

func (s *Store) getBlob(ctx context.Context, digest blob.Digest) ([]byte, error) {
	if !digest.Valid() {
		return nil, fmt.Errorf("%q is not a block's digest", digest)
	}
	read := func(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
		msg, err := s.blobs.last(ctx, subject)
		if err != nil {
			return nil, fmt.Errorf("fetch a file from the coordinator: %w", err)
		}
		if msg == nil {
			return nil, fmt.Errorf("the coordinator no longer has the block %.12s: files are kept for %d days, or less when its file store fills up", digest, Retention/(24*time.Hour))
		}
		return msg, nil
	}
	head, err := read(ctx, blobSubject(digest, headPart))
	if err != nil {
		return nil, err
	}
	size, _ := readHead(head)
	data := make([]byte, size)
	err = eachPart(ctx, digest, data, func(ctx context.Context, subject string, part []byte) error {
		stored, err := read(ctx, subject)
		if err == nil {
			copy(part, stored.Data)
		}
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
