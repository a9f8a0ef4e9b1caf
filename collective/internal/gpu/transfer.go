package gpu

import (
	"context"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/collective/internal/ipc"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/nccl"
)

// Transfer is one message to or from a peer.
type Transfer struct {
	Peer int
	Send bool
	Data cuda.Array
	Call call.Call

	staged []byte      // its copy on the host, if it travels that way
	parcel *parcel     // if it is sent to a teammate
	lent   *ipc.Buffer // if it is sent to another process on this GPU
}

// Add queues a block of an uneven collective for the next Run, or a send or a receive for the next Exchange.
// NCCL cannot tell that the two ends of a transfer disagree, so they compare their calls on the host first.
func (g *Comm) Add(ctx context.Context, t Transfer, stream *cuda.Stream) error {
	if g.ipc != nil {
		return g.addShared(ctx, t, stream)
	}
	l, single := g.launcher, t.Call.Kind == call.Transfer
	switch local := l.partOf(t.Peer); {
	case !single || local == nil:
		// The data goes by the host too where NCCL cannot carry it. NCCL pairs transfers by GPU, in order, but
		// teammates send in no common order. And if it has yet to connect, two ranks alone cannot make it.
		if single && (l.anyShared() || l.nccl.Load() == nil && l.unavailable == nil) {
			t.staged = make([]byte, t.Data.Size())
		}
		if t.Peer != g.Rank {
			g.Host.Add(host.Transfer{Peer: t.Peer, Send: t.Send, Data: t.staged, Call: t.Call})
		}
	case t.Send && t.Peer == g.Rank:
		g.toSelf = append(g.toSelf, t.Data)
	case t.Send:
		if err := g.sendParcel(&t, local); err != nil {
			return err
		}
	}
	g.transfers = append(g.transfers, t)
	if !t.Send || t.staged == nil {
		return nil
	}
	stream, err := g.streamFor(ctx, stream)
	if err != nil {
		return err
	}
	return t.Data.Download(ctx, stream, t.staged)
}

// Exchange moves the sends and receives that were added here and on the host, and launches them with the Grouped calls.
func (g *Comm) Exchange(ctx context.Context, asked *cuda.Stream) error {
	g.enter(ctx)
	defer g.leave()
	if g.ipc != nil {
		return g.exchangeShared(ctx, asked)
	}
	if len(g.transfers) > 0 || !g.launcher.anyShared() && len(g.launcher.calls) > 0 {
		if err := g.takeTurn(); err != nil {
			return err
		}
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
	if !g.launcher.anyShared() {
		if err := g.launcher.flush(); err != nil {
			return err
		}
	}
	for _, t := range g.transfers {
		if t.parcel != nil {
			if _, err := awaitTeammate(ctx, g, t.Peer, t.parcel.taken); err != nil {
				return err
			}
		}
	}
	if !g.ownBusy {
		return nil
	}
	g.ownBusy = false
	return g.launcher.wait(ctx, g.own, g.Audit)
}

// carry puts a transfer on the stream, or queues it for NCCL.
func (g *Comm) carry(ctx context.Context, t *Transfer, stream *cuda.Stream) error {
	l := g.launcher
	switch local := l.partOf(t.Peer); {
	case t.Send && (t.staged != nil || local != nil): // Add has sent it.
		return nil
	case t.staged != nil:
		return t.Data.Upload(ctx, stream, t.staged)
	case t.Peer == g.Rank:
		return g.receiveFromSelf(t, stream)
	case local != nil:
		return g.receiveParcel(ctx, t, local, stream)
	case l.unavailable != nil || t.Data.Len() == 0:
		return l.unavailable
	}
	err := l.use(stream)
	l.addTransfer(t.Data, t.Peer, t.Send)
	return err
}

// receiveFromSelf copies the rank's next send to itself. The caller has checked that those pair up in order with its receives.
func (g *Comm) receiveFromSelf(t *Transfer, stream *cuda.Stream) error {
	sent := g.toSelf[0]
	g.toSelf = g.toSelf[1:]
	return stream.Copy(t.Data, sent)
}

// addTransfer queues for NCCL a send to a rank's GPU, or a receive from it.
func (l *launcher) addTransfer(data cuda.Array, peer int, send bool) {
	l.nccl.Load().hasPairs = true
	if send {
		l.calls = append(l.calls, nccl.Send(data, l.gpuOf[peer]))
	} else {
		l.calls = append(l.calls, nccl.Recv(data, l.gpuOf[peer]))
	}
}
