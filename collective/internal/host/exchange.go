package host

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/collective/internal/tcp"
)

// No system call waits for both a socket and shared memory. A rank that needs both
// sleeps for this fraction of the time that it has waited.
const mixedSleepDivisor = 8

// A large body follows a header of a whole cache line. Behind a shorter one it lies a few bytes
// off in the kernel's pages, and on AMD processors that copy then takes over twice as long.
const (
	paddedHeadBytes = 64
	paddedFromBytes = 2 << 10
)

// stream carries bytes to and from one peer, and never blocks.
type stream interface {
	Write(head, body []byte) (int, error)
	Read(head, body []byte) (int, error)
}

type peerConn struct {
	stream
	socket *tcp.Socket // nil for shared memory
	// The last pass in which a transfer each way stopped short. Later ones must not overtake it.
	sendBlocked, receiveBlocked uint64
}

// Transfer is one message to or from a peer. It travels behind its Call, which the receiver checks.
type Transfer struct {
	Peer int
	Send bool
	Data []byte
	Call call.Call
	// Received, if set, is called as soon as a receive is complete, while other transfers may still wait.
	Received func() error

	head  [paddedHeadBytes]byte // as it travels
	moved int
}

func (t *Transfer) headBytes() int {
	if len(t.Data) >= paddedFromBytes {
		return paddedHeadBytes
	}
	return call.Size
}

func (t *Transfer) complete() bool { return t.moved == t.headBytes()+len(t.Data) }

// Add queues a transfer with another rank for the next Exchange.
func (h *Comm) Add(t Transfer) { h.transfers = append(h.transfers, t) }

func (h *Comm) send(c *call.Call, peer int, data []byte) {
	h.Add(Transfer{Peer: peer, Send: true, Data: data, Call: *c})
}

func (h *Comm) receive(c *call.Call, peer int, data []byte) {
	h.Add(Transfer{Peer: peer, Data: data, Call: *c})
}

// Exchange moves all the queued transfers at once, so their order cannot deadlock.
// Those that go one way with one peer keep their order.
func (h *Comm) Exchange(ctx context.Context) error {
	defer func() { h.transfers = slices.Delete(h.transfers, 0, len(h.transfers)) }() // That also lets go of the buffers.
	for i := range h.transfers {
		if err := h.connect(ctx, h.transfers[i].Peer); err != nil {
			return err
		}
	}
	var spinner idle.Spinner
	for {
		moved, done, err := h.advance()
		switch {
		case done || err != nil:
			return err
		case moved:
			spinner, err = idle.Spinner{}, h.Policy.Err(ctx)
		case !spinner.Spin(h.Policy):
			moved, err = h.sleep(ctx, spinner.Waited())
			if moved {
				spinner = idle.Spinner{}
			}
		}
		if err != nil {
			return err
		}
	}
}

func (h *Comm) connect(ctx context.Context, peer int) error {
	conn := &h.peers[peer]
	if conn.stream != nil {
		return nil
	}
	if index, isLocal := slices.BinarySearch(h.local, peer); isLocal {
		conn.stream = h.shared.Pipe(index)
		return nil
	}
	socket, err := h.Dial(ctx, peer)
	if err == nil {
		conn.stream, conn.socket = socket, socket
	}
	return err
}

// advance moves what it can of each transfer.
func (h *Comm) advance() (moved, done bool, err error) {
	h.pass++
	done = true
	for i := range h.transfers {
		t := &h.transfers[i]
		if t.complete() {
			continue
		}
		conn := &h.peers[t.Peer]
		blocked := &conn.receiveBlocked
		if t.Send {
			blocked = &conn.sendBlocked
		}
		if *blocked != h.pass {
			before := t.moved
			if err := h.move(conn, t); err != nil {
				return false, false, err
			}
			moved = moved || t.moved > before
		}
		if !t.complete() {
			*blocked, done = h.pass, false
		}
	}
	return moved, done, nil
}

func (h *Comm) move(conn *peerConn, t *Transfer) (err error) {
	inHead := min(t.moved, t.headBytes())
	var count int
	if head, body := t.head[inHead:t.headBytes()], t.Data[t.moved-inHead:]; t.Send {
		copy(t.head[:], t.Call.Bytes())
		count, err = conn.Write(head, body)
	} else {
		count, err = conn.Read(head, body)
	}
	if err != nil {
		return &call.PeerError{Rank: t.Peer, Cause: err.Error()}
	}
	t.moved += count
	if !t.Send && t.moved >= call.Size {
		var heard call.Call
		copy(heard.Bytes(), t.head[:])
		if heard != t.Call {
			return call.MessageMismatch(t.Peer, heard, h.Rank, t.Call)
		}
	}
	if t.Received != nil && t.complete() {
		return t.Received()
	}
	return nil
}

// sleep waits until a transfer may be able to move, unless one moves at a last try.
func (h *Comm) sleep(ctx context.Context, waited time.Duration) (moved bool, err error) {
	var gone error
	var pipes bool
	h.polls = h.polls[:0]
	for i := range h.transfers {
		t := &h.transfers[i]
		switch socket := h.peers[t.Peer].socket; {
		case t.complete():
		case socket == nil:
			// Only a pipe needs to be told that its peer has left. A socket reports that itself, after the last data.
			pipes, gone = true, cmp.Or(gone, h.Policy.Audit.Gone(t.Peer))
		case t.Send:
			h.polls = append(h.polls, unix.PollFd{Fd: int32(socket.FD()), Events: unix.POLLOUT})
		default:
			h.polls = append(h.polls, unix.PollFd{Fd: int32(socket.FD()), Events: unix.POLLIN})
		}
	}
	limit := idle.MaxSleep
	if pipes {
		limit = min(limit, waited/mixedSleepDivisor)
		h.shared.Arm()
		defer h.shared.Disarm()
	}
	if moved, _, err = h.advance(); moved || err != nil {
		return moved, err
	}
	if err := h.Policy.Err(ctx); err != nil {
		return false, err
	}
	switch timeout := unix.NsecToTimespec(int64(limit)); {
	case gone != nil:
	case len(h.polls) == 0:
		h.shared.Sleep()
	default:
		_, _ = unix.Ppoll(h.polls, &timeout, nil) // The next pass meets any fault again.
		h.avoidWaker()
	}
	return false, gone
}

// avoidWaker leaves the core on which data has just arrived. Where nodes share a host, that is the sender's.
func (h *Comm) avoidWaker() {
	for _, poll := range h.polls {
		if poll.Revents&unix.POLLIN == 0 {
			continue
		}
		if core, err := unix.GetsockoptInt(int(poll.Fd), unix.SOL_SOCKET, unix.SO_INCOMING_CPU); err == nil {
			h.Policy.Avoid(int32(core))
		}
		return
	}
}
