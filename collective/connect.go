package collective

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/gpu"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/collective/internal/tcp"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// firstName names the communicator that Join returns.
const firstName = "job"

// newComm makes the communicator of the given ranks of the job, all of which call it with the same name.
// In a Shrink (afterLoss) they pass a barrier on the host first: the auditor names a rank that never comes, where NCCL would hang.
func (m *member) newComm(ctx context.Context, name string, ranks []int, afterLoss bool) (*Comm, error) {
	ctx, stop := m.whileAlive(ctx, ranks, afterLoss)
	defer stop()
	c := &communicator{member: m, name: name, lineage: name, ranks: ranks, rank: slices.Index(ranks, m.session.Rank), balance: m.session.Balance()}
	peers, err := c.connectAuditors(ctx)
	if err != nil {
		return nil, err
	}
	m.users.Add(1)
	c.audit = audit.Start(audit.Config{
		Rank: c.rank, Size: len(ranks), Peers: peers, JobRanks: ranks, Busy: c.calling.Load,
		Fault:  func(message string) { m.session.Fault(m.session.Rank, message+c.numbering()) },
		Report: m.stallReporter(),
	})
	c.stopWatching = m.watch(c.hear)
	comm := &Comm{state: c}
	c.host, err = host.New(host.Config{
		Rank: c.rank, Size: len(ranks), Policy: &idle.Policy{Audit: c.audit, Crowded: m.crowded, Home: m.home}, Dial: c.dialData,
		NodeOf:  func(rank int) string { return m.session.Gang.Ranks[ranks[rank]].Node },
		Map:     func(size, users int) ([]byte, error) { return m.session.Map(ctx, name, size, users) },
		Sharing: c.sharing(),
	})
	if err == nil && afterLoss {
		err = comm.run(ctx, call.Shrink, 0, 0, &Buffer{}, &Buffer{})
	}
	if err == nil {
		err = c.openGPU(ctx)
	}
	if err != nil {
		err = c.audit.Fail(err)
		_ = comm.Close() // It would give the same error.
		return nil, err
	}
	return comm, nil
}

// connect returns a connection to a peer. A failure that is not the context's is blamed on the peer.
func (c *communicator) connect(ctx context.Context, peer int, purpose string) (*net.TCPConn, error) {
	conn, err := c.member.mesh.Connect(ctx, c.ranks[peer], c.member.addresses[c.ranks[peer]], c.name+" "+purpose)
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, &PeerError{Rank: peer, Cause: err.Error()}
	}
	return conn, nil
}

// connectAuditors connects rank 0 with every other.
func (c *communicator) connectAuditors(ctx context.Context) (map[int]net.Conn, error) {
	peers := map[int]net.Conn{}
	var mu sync.Mutex
	var dials errgroup.Group
	dials.SetLimit(parallelLookups)
	for peer := range c.ranks {
		if (peer == 0) == (c.rank == 0) {
			continue
		}
		dials.Go(func() error {
			conn, err := c.connect(ctx, peer, "audit")
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				peers[peer] = conn
			}
			return err
		})
	}
	if err := dials.Wait(); err != nil {
		for _, conn := range peers {
			err = errors.Join(err, conn.Close())
		}
		return nil, err
	}
	return peers, nil
}

// openGPU does nothing unless every rank has a GPU.
func (c *communicator) openGPU(ctx context.Context) (err error) {
	session := c.member.session
	if slices.ContainsFunc(c.ranks, func(rank int) bool { return session.Gang.Ranks[rank].Device == rendezvous.CPU }) {
		return nil
	}
	config := gpu.Config{
		Name: c.name, First: c.name == firstName, Rank: c.rank, Member: &c.member.gpu, Session: session, Audit: c.audit, Host: c.host,
		Device: c.member.open, OnHost: func(peer int) bool { return c.member.onHost(c.ranks[peer]) },
		Dial:   func(ctx context.Context, peer int) (*net.TCPConn, error) { return c.connect(ctx, peer, "nccl") },
		Policy: &idle.Policy{Audit: c.audit, Crowded: c.member.crowded, OnGPU: true},
	}
	if process := c.member.process; process != nil {
		c.gpu = process.gpu.Join(config)
		return nil
	}
	c.gpu, err = gpu.New(ctx, config)
	return err
}

func (c *communicator) dialData(ctx context.Context, peer int) (*tcp.Socket, error) {
	ctx, stop := c.audit.Bind(ctx)
	defer stop()
	conn, err := c.connect(ctx, peer, "data")
	if err != nil {
		return nil, err
	}
	return tcp.Detach(conn)
}

// hear tells the auditor that the node has seen a rank of the job end.
func (c *communicator) hear(ending rendezvous.Ending) {
	switch rank := slices.Index(c.ranks, ending.Rank); {
	case rank < 0:
	case ending.Cause == "":
		c.audit.Exited(rank)
	case rank == c.rank:
		_ = c.audit.Fail(errors.New(ending.Cause))
	default:
		_ = c.audit.Fail(&PeerError{Rank: rank, Cause: ending.Cause})
	}
}
