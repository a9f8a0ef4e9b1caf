package gpu

import (
	"context"
	"slices"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/collective/internal/ipc"
	"github.com/muster-gpu/muster/cuda"
)

// Processes that share a GPU take turns on it, and each switch takes longer than most collectives. So rank 0 borrows all the
// buffers of a call and launches it alone, as the leader of a team does. A message, or a block of an uneven call, is copied by its receiver.

// connectIPC returns nil unless the ranks are all on one GPU, and can use CUDA IPC.
func connectIPC(ctx context.Context, config *Config) (*ipc.Group, error) {
	places, ranks := config.Session.Gang.Ranks, config.Audit.JobRanks
	if len(ranks) == 1 || slices.ContainsFunc(ranks, func(rank int) bool { return places[rank].Device != places[ranks[0]].Device }) {
		return nil, nil
	}
	return ipc.Connect(ctx, ipc.Config{Audit: config.Audit, Policy: config.Policy, Host: config.Host, Device: config.Device, Dial: config.Dial})
}

// Reclaim is for a call that has failed and broken the communicator. It returns once no other process can write to the call's buffers.
func (g *Comm) Reclaim() {
	if g.ipc != nil {
		g.ipc.Reclaim()
	}
}

// runShared is Run through CUDA IPC.
func (g *Comm) runShared(ctx context.Context, r *Request) error {
	if r.Call.Count == call.Uneven {
		return g.exchangeShared(ctx, r.Stream)
	}
	stream, err := g.streamFor(ctx, r.Stream)
	if err != nil {
		return err
	}
	if g.Rank == 0 {
		return g.launchForAll(ctx, *r, stream)
	}
	dst, src := &ipc.Buffer{Array: r.Dst, Write: r.Call.Writes(g.Rank)}, &ipc.Buffer{Array: r.Src, Read: r.Call.Reads(g.Rank)}
	if err := g.ipc.Lend(ctx, stream, dst, src); err != nil {
		return err
	}
	g.ipc.Expect(0)
	g.Host.Add(host.Transfer{Send: true, Data: dst.Loan.Bytes(), Call: r.Call})
	g.Host.Add(host.Transfer{Send: true, Data: src.Loan.Bytes(), Call: r.Call})
	if err := g.Host.Exchange(ctx); err != nil {
		return err
	}
	if err := g.ipc.AwaitReceipts(ctx); err != nil {
		return err
	}
	if err := dst.Unstage(stream); err != nil || r.Stream != nil {
		return err
	}
	return stream.Sync(ctx)
}

// launchForAll is rank 0's side of a call. Each other rank lends it a destination and then a source.
// It takes a copy of the request, or that of every call on any GPU would be put on the heap.
func (g *Comm) launchForAll(ctx context.Context, r Request, stream *cuda.Stream) error {
	l := g.launcher
	task := &ipc.Task{
		Loans: make([]ipc.Loan, 2*(len(l.parts)-1)), Type: r.Call.Type, Stream: stream,
		Own: []cuda.Use{{Array: r.Dst, Write: r.Call.Writes(0)}, {Array: r.Src}},
	}
	for i := range task.Loans {
		g.Host.Add(host.Transfer{Peer: 1 + i/2, Data: task.Loans[i].Bytes(), Call: r.Call})
	}
	for _, p := range l.parts[1:] {
		task.Lenders = append(task.Lenders, p.rank)
	}
	if err := g.Host.Exchange(ctx); err != nil {
		return err
	}
	task.Enqueue = func(borrowed []cuda.Array) error {
		arrays := append([]cuda.Array{r.Dst, r.Src}, borrowed...)
		for i := range l.parts {
			p := &l.parts[i]
			p.Request, p.transfers = Request{Call: r.Call, Dst: arrays[2*i], Src: arrays[2*i+1], Stream: stream}, p.transfers[:0]
		}
		return l.launch(ctx, false)
	}
	return g.ipc.Borrow(ctx, task)
}

// addShared is Add through CUDA IPC. A loan takes the data's place among the host's messages. Its receiver
// answers it at once, since the sender may be waiting for that before it sends another message of the group.
func (g *Comm) addShared(ctx context.Context, t Transfer, asked *cuda.Stream) error {
	stream, err := g.streamFor(ctx, asked)
	switch {
	case err != nil:
		return err
	case t.Peer != g.Rank && t.Send:
		t.lent = &ipc.Buffer{Array: t.Data, Read: true}
		g.Host.Add(host.Transfer{Peer: t.Peer, Send: true, Data: t.lent.Loan.Bytes(), Call: t.Call}) // exchangeShared fills it in.
	case t.Peer != g.Rank:
		dst := t.Data
		task := &ipc.Task{
			Lenders: []int{t.Peer}, Loans: make([]ipc.Loan, 1), Type: dst.Type(), Own: []cuda.Use{{Array: dst, Write: true}}, Stream: stream,
			Enqueue: func(sent []cuda.Array) error { return stream.Copy(dst, sent[0]) },
		}
		g.Host.Add(host.Transfer{Peer: t.Peer, Data: task.Loans[0].Bytes(), Call: t.Call, Received: func() error { return g.ipc.Borrow(ctx, task) }})
	case t.Send:
		g.toSelf = append(g.toSelf, t.Data)
	}
	g.transfers = append(g.transfers, t)
	return nil
}

// exchangeShared is Exchange through CUDA IPC.
func (g *Comm) exchangeShared(ctx context.Context, asked *cuda.Stream) error {
	if len(g.transfers) == 0 {
		return g.Host.Exchange(ctx)
	}
	stream, err := g.streamFor(ctx, asked)
	if err != nil {
		return err
	}
	var lent []*ipc.Buffer
	for i := range g.transfers {
		if t := &g.transfers[i]; t.lent != nil {
			lent = append(lent, t.lent)
			g.ipc.Expect(t.Peer)
		} else if t.Peer == g.Rank && !t.Send {
			if err := g.receiveFromSelf(t, stream); err != nil {
				return err
			}
		}
	}
	if err := g.ipc.Lend(ctx, stream, lent...); err != nil { // That also waits for the copies above.
		return err
	}
	if err := g.Host.Exchange(ctx); err != nil {
		return err
	}
	return g.ipc.AwaitReceipts(ctx)
}
