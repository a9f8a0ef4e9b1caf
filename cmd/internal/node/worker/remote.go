package worker

import (
	"context"
	"errors"
	"sync"

	"github.com/muster-gpu/muster/internal/blob"
)

// remoteStore is the node's file cache, as the worker reaches it.
type remoteStore struct {
	conn *conn

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan *message
}

func (s *remoteStore) Get(ctx context.Context, digest blob.Digest) ([]byte, error) {
	reply, err := s.call(ctx, message{Kind: kindGet, Digest: digest})
	return reply.payload, err
}

func (s *remoteStore) Put(ctx context.Context, data []byte) (blob.Digest, error) {
	reply, err := s.call(ctx, message{Kind: kindPut, payload: data})
	return reply.Digest, err
}

// vouch asks the node whether the device has been sound so far.
func (s *remoteStore) vouch(ctx context.Context) error {
	_, err := s.call(ctx, message{Kind: kindVouch})
	return err
}

func (s *remoteStore) Snapshots() blob.Store { return snapshotStore{s} }

// snapshotStore tells the Keeper that what it puts is a plan.Snapshot.
type snapshotStore struct{ *remoteStore }

func (s snapshotStore) Put(ctx context.Context, data []byte) (blob.Digest, error) {
	reply, err := s.call(ctx, message{Kind: kindPut, Snapshot: true, payload: data})
	return reply.Digest, err
}

func (s *remoteStore) call(ctx context.Context, request message) (message, error) {
	replied := make(chan *message, 1)
	s.mu.Lock()
	s.lastID++
	request.ID, s.waiting[s.lastID] = s.lastID, replied
	s.mu.Unlock()

	s.conn.send(request)
	select {
	case reply := <-replied:
		if reply.Full {
			return message{}, blob.ErrFull
		}
		if reply.Error != "" {
			return message{}, errors.New(reply.Error)
		}
		return *reply, nil
	case <-ctx.Done():
		return message{}, ctx.Err()
	}
}

func (s *remoteStore) answer(reply *message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if replied := s.waiting[reply.ID]; replied != nil {
		delete(s.waiting, reply.ID)
		replied <- reply
	}
}
