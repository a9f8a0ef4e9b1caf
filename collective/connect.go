package collective

import (
	"context"
	"errors"
	"fmt"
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

// newComm makes the communicator of the given ranks of the job, all of which call it with the same name.
// The survivors of a loss meet on the host first: an auditor names a rank that never comes, and NCCL would only wait.
func (m *member) newComm(ctx context.Context, name string, ranks []int, afterLoss bool) (*Comm, error) {
	ctx, stop := m.whileAlive(ctx, ranks, afterLoss)
	defer stop()
	c := &communicator{member: m, name: name, lineage: name, ranks: ranks, rank: slices.Index(ranks, m.session.Rank), balance: m.session.Balance()}
	peers, err := c.connectAuditors(ctx)
	if err != nil {
		return nil, err
	}
	m.retain()
	c.audit = audit.Start(audit.Config{
		Rank: c.rank, Size: len(ranks), Peers: peers, JobRanks: ranks, Busy: c.calling.Load,
		Fault: func(message string) { tellNode(m.session.Fault, message+c.numbering()) },
		Stall: (&stallReporter{session: m.session}).report,
	})
	c.stopWatching = m.watch(c.hear)
	comm := &Comm{state: c}
	if err = c.openHost(ctx); err == nil && afterLoss {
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

func (c *communicator) openHost(ctx context.Context) (err error) {
	session := c.member.session
	var nodes []string
	for _, rank := range c.ranks {
		nodes = append(nodes, session.Gang.Ranks[rank].Node)
	}
	c.host, err = host.New(host.Config{
		Rank: c.rank, Nodes: nodes, Policy: &idle.Policy{Health: c.audit, Crowded: c.member.crowded}, Dial: c.dialData,
		Map: func(size, users int) ([]byte, error) { return session.Map(ctx, c.name, size, users) },
	})
	return err
}

// openGPU does nothing unless every rank has a GPU.
func (c *communicator) openGPU(ctx context.Context) (err error) {
	session := c.member.session
	var places []rendezvous.Place
	for _, rank := range c.ranks {
		if session.Gang.Ranks[rank].Device == rendezvous.CPU {
			return nil
		}
		places = append(places, session.Gang.Ranks[rank])
	}
	c.gpu, err = gpu.New(ctx, gpu.Config{
		Name: fmt.Sprintf("%s %d %d %s", session.Gang.JobID, session.Gang.Attempt, session.Join, c.name),
		Rank: c.rank, Places: places, InWorker: session.Gang.InWorker, Recover: session.Gang.Recover,
		Policy: &idle.Policy{Health: c.audit, Crowded: c.member.crowded, OnGPU: true},
		Audit:  c.audit, Host: c.host, Device: c.member.wholeDevice,
		Put: func(ctx context.Context, key string, value []byte) error {
			return session.Put(ctx, c.name+" "+key, value)
		},
		Get: func(ctx context.Context, rank int, key string) ([]byte, error) {
			return session.Get(ctx, c.ranks[rank], c.name+" "+key)
		},
	})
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

// hear takes the node's word that a rank of the job has ended.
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
