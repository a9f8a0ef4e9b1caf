package rendezvous

import (
	"context"
	"encoding/binary"
	"unsafe"
)

const (
	balanceKey    = "balances"
	balanceStride = 128 // keeps ranks off each other's cache lines
)

// Balance returns a checksum of the collective calls that a rank of this node has made.
// Over all the ranks of a job the balances add up to zero, wrapping around, if their calls
// match. It is kept in shared memory, so it is right however the rank exits.
func (s *Server) Balance(rank int) uint64 {
	s.memories.mu.Lock()
	defer s.memories.mu.Unlock()
	var word [8]byte
	if shared := s.memories.files[balanceKey]; shared != nil {
		_, _ = shared.file.ReadAt(word[:], int64(rank)*balanceStride) // Past the end there are no calls.
	}
	return binary.NativeEndian.Uint64(word[:])
}

func (s *Session) mapBalances(ctx context.Context) (err error) {
	s.balances, err = s.mapMemory(ctx, memoryRequest{Key: balanceKey, Size: int64(len(s.Gang.Ranks)) * balanceStride})
	return err
}

// Balance returns the word that Server.Balance reads. It is valid until Close.
func (s *Session) Balance() *uint64 {
	return (*uint64)(unsafe.Pointer(&s.balances[s.Rank*balanceStride]))
}
