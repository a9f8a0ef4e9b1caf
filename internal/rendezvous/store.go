package rendezvous

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/internal/backoff"
)

// Store is a key-value store that every rank can reach, such as PyTorch's. Neither method waits for another rank.
type Store interface {
	Set(key string, value []byte) error
	// Get returns found as false if nobody has set the key yet.
	Get(key string) (value []byte, found bool, err error)
}

// Polling paces the questions to a Store. A wait is late by at most the longest pause, and a shorter one loads the store more.
var Polling = backoff.Policy{First: time.Millisecond, Longest: 50 * time.Millisecond}

// Visit is Dial for a rank that will call UseStore. The session does not count among the rank's joins.
func Visit(ctx context.Context) (*Session, error) { return openSession(ctx, true) }

// Standalone returns a session with no node, on which the caller must call UseStore. It hears of no endings, and tells nobody of faults.
func Standalone(gang Gang, rank int) *Session {
	return &Session{Gang: gang, Rank: rank, endings: make(chan Ending), balances: make([]byte, len(gang.Ranks)*balanceStride)}
}

// UseStore makes Put, Get, Map and Heap do without the node, so that any set of ranks can use them. All those ranks give the same meeting,
// which no other set has used.
func (s *Session) UseStore(store Store, meeting string) { s.store, s.meeting = store, meeting }

func (s *Session) storeKey(rank int, key string) string {
	return s.meeting + "/" + strconv.Itoa(rank) + "/" + key
}

// Await waits until a key of the store has been set.
func Await(ctx context.Context, store Store, key string) ([]byte, error) {
	for range Polling.Tries(ctx) {
		if value, found, err := store.Get(key); found || err != nil {
			return value, err
		}
	}
	return nil, context.Cause(ctx)
}

// mapAmongRanks is Map with no node. The first rank to bind a socket that is named after the node and the key makes the memory, and hands it
// to the others. So it returns only once they have all asked. The node is in the name because several may share a host.
func (s *Session) mapAmongRanks(ctx context.Context, asked memoryRequest) ([]byte, error) {
	address := s.socketFor(s.Gang.Ranks[s.Rank].Node + "/" + asked.Key)
	for range Polling.Tries(ctx) {
		listener, err := net.ListenUnix("unix", address)
		if err == nil {
			defer listener.Close()
			return offerMemory(ctx, listener, asked)
		} else if !errors.Is(err, unix.EADDRINUSE) {
			return nil, err
		}
		file, err := fetchMemory(ctx, address)
		if errors.Is(err, unix.ECONNREFUSED) { // The first rank has bound the socket, and is about to listen.
			continue
		} else if err != nil {
			return nil, err
		}
		defer file.Close()
		return mapFile(file, asked.Size)
	}
	return nil, context.Cause(ctx)
}

func (s *Session) socketFor(key string) *net.UnixAddr {
	name := sha256.Sum256([]byte(s.meeting + "/" + key))
	return &net.UnixAddr{Name: fmt.Sprintf("@muster-%x", name[:16])}
}

func fetchMemory(ctx context.Context, address *net.UnixAddr) (*os.File, error) {
	conn, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := CheckUser(conn, os.Geteuid()); err != nil {
		return nil, err
	}
	return receiveMemory(conn)
}

// heapAmongRanks is Heap with no node. A rank that asks for its own starts to hand it out, and does so until its session is closed.
func (s *Session) heapAmongRanks(ctx context.Context, rank int) (*os.File, error) {
	address := s.socketFor(heapKey(rank))
	if rank == s.Rank && s.stopHeap == nil {
		listener, err := net.ListenUnix("unix", address)
		if err != nil {
			return nil, err
		}
		serving, stop := context.WithCancel(context.Background())
		var server sync.WaitGroup
		server.Go(func() { serveHeap(serving, listener) })
		s.stopHeap = func() {
			stop()
			listener.Close()
			server.Wait()
		}
	}
	return fetchMemory(ctx, address)
}

// serveHeap runs until ctx ends. Before that, Accept fails only for want of descriptors, which passes.
func serveHeap(ctx context.Context, listener *net.UnixListener) {
	files := memories{files: map[string]*memory{}}
	defer files.close()
	for range Polling.Tries(ctx) {
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			if CheckUser(conn, os.Geteuid()) == nil {
				_ = files.send(conn, memoryRequest{}) // A rank whose connection fails sees that for itself.
			}
			conn.Close()
		}
	}
}

func offerMemory(ctx context.Context, listener *net.UnixListener, asked memoryRequest) ([]byte, error) {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	files := memories{files: map[string]*memory{}}
	defer files.close()
	shared, err := files.open(asked)
	if err != nil {
		return nil, err
	}
	for shared.given < asked.Users-1 {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return nil, errors.Join(context.Cause(ctx), err)
		}
		if CheckUser(conn, os.Geteuid()) == nil {
			err = files.send(conn, asked)
		}
		if err = errors.Join(err, conn.Close()); err != nil {
			return nil, err
		}
	}
	return mapFile(shared.file, asked.Size)
}
