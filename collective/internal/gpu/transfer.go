package gpu

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/nccl"
)

// maxParcels is how many sends to one rank of its own team a group may hold.
const maxParcels = 256

// Transfer is one message to or from a peer.
type Transfer struct {
	Peer int
	Send bool
	Data cuda.Array
	Call call.Call

	staged []byte  // its copy on the host, if it travels that way
	parcel *parcel // if it is sent within the team
}

// parcel is a send within a team, which its receiver copies.
type parcel struct {
	data  cuda.Array
	call  call.Call
	taken chan struct{}
}

// Add queues a block for the next Run, or a send or a receive for the next Exchange.
//
// NCCL cannot tell that the two ends of a transfer disagree, so they compare their calls on
// the host first. And it pairs transfers by GPU, in order. Ranks that share a GPU send in no
// common order, so outside collectives their data goes by the host as well.
func (g *Comm) Add(ctx context.Context, t Transfer, stream *cuda.Stream) error {
	single, near := t.Call.Kind == call.Transfer, g.team.seatOf(t.Peer) != nil
	if single && !near && (g.team.anyShared() || g.InWorker && g.team.link.Load() == nil) {
		t.staged = make([]byte, t.Data.Size())
	}
	if t.Send && t.staged != nil {
		stream, err := g.streamFor(ctx, stream)
		if err != nil {
			return err
		}
		if err := t.Data.Download(ctx, stream, t.staged); err != nil {
			return err
		}
	}
	if t.Peer != g.Rank && (!single || !near) {
		g.Host.Add(host.Transfer{Peer: t.Peer, Send: t.Send, Data: t.staged, Call: t.Call})
	}
	g.transfers = append(g.transfers, t)
	return nil
}

// Exchange moves the sends and receives that were added here and on the host, and
// launches them with the calls that were held.
func (g *Comm) Exchange(ctx context.Context, asked *cuda.Stream) error {
	g.enter(ctx)
	defer g.leave()
	if err := g.post(); err != nil {
		return err
	}
	if err := g.Host.Exchange(ctx); err != nil {
		return err
	}
	for i := range g.transfers {
		stream, err := g.streamFor(ctx, asked)
		if err != nil {
			return err
		}
		if err := g.carry(ctx, &g.transfers[i], stream); err != nil {
			return err
		}
	}
	if !g.team.anyShared() {
		if err := g.team.flush(); err != nil {
			return err
		}
	}
	for _, t := range g.transfers {
		if t.parcel == nil {
			continue
		}
		if _, err := take(ctx, g, t.Peer, t.parcel.taken); err != nil {
			return err
		}
	}
	if !g.owed {
		return nil
	}
	g.owed = false
	return g.wait(ctx, g.own)
}

// post hands over the sends within the team, before anything waits.
func (g *Comm) post() error {
	for i := range g.transfers {
		t := &g.transfers[i]
		if receiver := g.team.seatOf(t.Peer); receiver != nil && t.Send {
			t.parcel = &parcel{t.Data, t.Call, make(chan struct{})}
			select {
			case receiver.inbox[g.seat.index] <- t.parcel:
			default:
				return fmt.Errorf("a group may send at most %d buffers to a rank on the same GPU", maxParcels)
			}
		}
	}
	return nil
}

func (g *Comm) carry(ctx context.Context, t *Transfer, stream *cuda.Stream) error {
	sender := g.team.seatOf(t.Peer)
	switch {
	case t.Send && (t.staged != nil || t.parcel != nil):
		return nil
	case t.staged != nil:
		return t.Data.Upload(ctx, stream, t.staged)
	case sender != nil:
		sent, err := take(ctx, g, t.Peer, g.seat.inbox[sender.index])
		if err != nil {
			return err
		}
		if sent.call != t.Call {
			return call.MessageMismatch(t.Peer, sent.call, g.Rank, t.Call)
		}
		defer close(sent.taken)
		return stream.Copy(t.Data, sent.data)
	case g.team.unavailable != nil || t.Data.Len() == 0:
		return g.team.unavailable
	}
	err := g.team.use(stream)
	if t.Send {
		g.team.calls = append(g.team.calls, nccl.Send(t.Data, t.Peer))
	} else {
		g.team.calls = append(g.team.calls, nccl.Recv(t.Data, t.Peer))
	}
	return err
}

// take waits for what a rank of the same team puts into a channel.
func take[T any](ctx context.Context, g *Comm, peer int, from <-chan T) (value T, err error) {
	for {
		gone := g.Audit.Gone(peer)
		select {
		case value = <-from:
			return value, nil
		default:
		}
		if err := cmp.Or(g.Policy.Err(ctx), gone); err != nil {
			return value, err
		}
		select {
		case value = <-from:
			return value, nil
		case <-time.After(idle.Nap):
		}
	}
}
