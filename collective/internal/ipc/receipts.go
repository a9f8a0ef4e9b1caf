package ipc

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/collective/internal/tcp"
)

// reclaimTimeout is how long a call that has failed waits for peers to let go of its buffers. Only one that is frozen needs that long.
const reclaimTimeout = 5 * time.Second

// link is the connection with one peer. Each byte on it is a receipt. Its end says that the peer will touch nothing
// more, and that its own loans are void. Receipts cannot go with the host's messages, whose order the program chooses.
type link struct {
	socket *tcp.Socket
	owed   int // receipts
	ended  bool
}

// read takes in what has arrived, without waiting.
func (l *link) read() {
	var receipts [64]byte
	for count := 1; count > 0 && !l.ended; {
		var err error
		count, err = l.socket.Read(nil, receipts[:])
		l.owed -= count
		l.ended = err != nil
	}
}

// sleep waits for something to read, for at most idle.MaxSleep.
func (l *link) sleep() {
	timeout := unix.NsecToTimespec(int64(idle.MaxSleep))
	_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(l.socket.FD()), Events: unix.POLLIN}}, &timeout, nil) // The next read meets any fault again.
}

func hungUp(peer int) error {
	return &call.PeerError{Rank: peer, Cause: "it has left, or has given up"}
}

// Expect notes that a peer is about to be sent a message with loans, for which it will owe a receipt.
func (g *Group) Expect(peer int) { g.links[peer].owed++ }

// AwaitReceipts returns once the peers have finished with all that they were lent.
func (g *Group) AwaitReceipts(ctx context.Context) error {
	var spinner idle.Spinner
	for peer := range g.links {
		for l := &g.links[peer]; l.owed > 0; {
			// What a peer sent before it left still counts, so look at the link last.
			gone := g.Audit.Gone(peer)
			if l.read(); l.owed == 0 {
				break
			}
			if l.ended {
				return cmp.Or(g.Audit.Err(), hungUp(peer))
			}
			if spinner.Spin(g.Policy) {
				continue
			}
			if err := cmp.Or(g.Policy.Err(ctx), gone); err != nil {
				return err
			}
			l.sleep()
		}
	}
	return nil
}

// checkLenders fails if the loans of any of the peers are void.
func (g *Group) checkLenders(peers []int) error {
	for _, peer := range peers {
		if g.links[peer].read(); g.links[peer].ended {
			return hungUp(peer)
		}
	}
	return nil
}

func (g *Group) sendReceipts(peers []int) (err error) {
	for _, peer := range peers {
		// A peer that has died since it lent its buffer is for the next call to report.
		if count, lost := g.links[peer].socket.Write(nil, []byte{0}); count == 0 && lost == nil {
			err = fmt.Errorf("rank %d has stopped reading its receipts", peer)
		}
	}
	return err
}

// hangUp ends the links, once no work on borrowed memory is under way. The communicator must be broken, so that none can start.
func (g *Group) hangUp() {
	g.borrowing.Lock()
	defer g.borrowing.Unlock()
	for i := range g.links {
		if socket := g.links[i].socket; socket != nil {
			_ = unix.Shutdown(socket.FD(), unix.SHUT_WR) // It fails only if the peer has gone.
		}
	}
}

// Reclaim is for a call that has failed and broken the communicator. It returns once no peer
// can write to the call's buffers, which the program is about to use for something else.
func (g *Group) Reclaim() {
	g.hangUp()
	deadline := time.Now().Add(reclaimTimeout)
	for peer := range g.links {
		for l := &g.links[peer]; l.owed > 0 && !l.ended && time.Now().Before(deadline); l.read() {
			l.sleep()
		}
	}
}
