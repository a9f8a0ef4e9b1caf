package store

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-gpu/muster/internal/blob"
)

// BlobGrace is how long after a Put a blob is kept though nothing refers to it yet.
const BlobGrace = 15 * time.Minute

var errSwept = errors.New("enough has been removed")

// BlobsOver returns by how many bytes the blobs exceed a fraction of their limit.
func (s *Store) BlobsOver(ctx context.Context, fraction float64) (over int64, err error) {
	info, err := s.blobs.info(ctx)
	if err != nil {
		return 0, err
	}
	return int64(info.State.Bytes) - int64(fraction*float64(info.Config.MaxBytes)), nil
}

// BlobClock returns the time by the clock that stamps blobs, which may be another host's.
func (s *Store) BlobClock(ctx context.Context) (time.Time, error) {
	info, err := s.blobs.info(ctx)
	if err != nil {
		return time.Time{}, err
	}
	return info.TimeStamp, nil
}

// SweepBlobs removes blobs that were last Put before a time and are not kept, oldest first,
// until it has freed the wanted bytes or none is left. It returns what it freed.
func (s *Store) SweepBlobs(ctx context.Context, wanted int64, before time.Time, keep map[blob.Digest]bool) (freed int64, err error) {
	err = s.blobs.each(ctx, blobSubject("*", headPart), func(head *jetstream.RawStreamMsg) error {
		if freed >= wanted || !head.Time.Before(before) {
			return errSwept
		}
		digest := blob.Digest(strings.TrimSuffix(strings.TrimPrefix(head.Subject, blobPrefix), "."+headPart))
		if keep[digest] {
			return nil
		}
		// A Put that races with this one either replaces the head first, or writes new parts after it.
		if err := s.blobs.remove(ctx, head.Sequence); errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
			return nil
		} else if err != nil {
			return err
		}
		size, _ := readHead(head)
		freed += int64(size)
		return s.blobs.do(ctx, func(ctx context.Context, handle jetstream.Stream) error {
			return handle.Purge(ctx, jetstream.WithPurgeSubject(blobSubject(digest, "*")), jetstream.WithPurgeSequence(head.Sequence))
		})
	})
	if errors.Is(err, errSwept) {
		err = nil
	}
	return freed, err
}
