// Package gpu runs collectives on the buffers of GPUs.
//
// Ranks that share a GPU in one process form a team; any other rank is a team by itself.
// A team's ranks meet for each call, and its work then goes onto one stream: fused kernels
// and copies within the team, and NCCL between teams.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

const (
	watchPeriod  = 50 * time.Millisecond
	drainTimeout = time.Minute
)

// ErrNetwork marks an error of NCCL's, which a peer's death may have caused.
var ErrNetwork = errors.New("between GPUs")

// Config places one rank among those of its communicator.
type Config struct {
	Name     string // tells the communicator from any other in the process
	Rank     int
	Places   []rendezvous.Place
	InWorker bool
	Recover  bool // the process goes on after a failure, so NCCL must be safe to abort
	Policy   *idle.Policy
	Audit    *audit.Auditor
	Host     *host.Comm
	Device   func() (*cuda.Device, error)
	// Put and Get trade small values through the cluster.
	Put func(ctx context.Context, key string, value []byte) error
	Get func(ctx context.Context, rank int, key string) ([]byte, error)
}

// Request is one rank's side of a collective.
type Request struct {
	Call     call.Call
	Dst, Src cuda.Array
	// Stream is nil for a call that waits for its result.
	Stream *cuda.Stream
	// Hold lets the call wait for the next Exchange, to be launched in one group with others.
	Hold bool
}

// Comm is one rank's side of the collectives on GPUs. It takes one call at a time.
type Comm struct {
	Config
	team      *team
	seat      *seat
	own       *cuda.Stream // for calls that bring none
	owed      bool         // own has work of a call that has yet to wait for it
	last      *cuda.Device // whose stream was last given work that nobody has waited for
	transfers []Transfer

	stop     chan struct{}
	watching sync.WaitGroup
	mu       sync.Mutex
	current  context.Context // of the call under way
}

// New readies a rank. Ranks that are processes connect NCCL now, since later a send
// could need it while other ranks are elsewhere. Those of a worker may never need it.
func New(ctx context.Context, config Config) (*Comm, error) {
	g := &Comm{Config: config, stop: make(chan struct{})}
	g.team, g.seat = joinTeam(&g.Config)
	if len(g.team.leaders) == 1 {
		return g, nil
	}
	g.watching.Go(g.watch)
	if !config.InWorker {
		// A program that only uses host buffers must run without NCCL.
		if err := g.team.connect(ctx); err != nil && g.team.unavailable == nil {
			return g, err
		}
	}
	return g, nil
}

// Path names what carries the calls, and NCCL's transports.
func (g *Comm) Path() (backend, detail string) {
	t := g.team
	if link := t.link.Load(); link != nil {
		detail = strings.Join(link.Transports(), ", ")
	}
	switch {
	case len(g.Places) == 1:
		return "local", ""
	case len(t.leaders) == 1:
		return "fused", ""
	case t.anyShared():
		return "fused+nccl", detail
	}
	return "nccl", detail
}

// Run makes a collective call. One with uneven blocks has given them to Add.
func (g *Comm) Run(ctx context.Context, r *Request) (err error) {
	g.enter(ctx)
	defer g.leave()
	s := g.seat
	s.Request, s.waits = *r, r.Stream == nil
	s.Hold = r.Hold && !g.team.anyShared()
	if s.index == 0 || r.Stream != nil {
		if s.Stream, err = g.streamFor(ctx, r.Stream); err != nil {
			return err
		}
	}
	if s.transfers = append(s.transfers[:0], g.transfers...); len(s.transfers) > 0 {
		if err := g.Host.Exchange(ctx); err != nil {
			return err
		}
	}
	if err := g.team.meet(ctx, s); err != nil {
		return err
	}
	g.owed = g.owed && s.Hold
	return nil
}

// streamFor returns the stream for a call that asked for the given one, or for none.
func (g *Comm) streamFor(ctx context.Context, asked *cuda.Stream) (*cuda.Stream, error) {
	if asked != nil {
		g.last = asked.Device()
		return asked, nil
	}
	if g.own == nil {
		device, err := g.Device()
		if err != nil {
			return nil, err
		}
		if g.own, err = device.Stream(ctx); err != nil {
			return nil, err
		}
	}
	g.owed = true
	return g.own, nil
}

// Wait waits for a stream that has been given calls.
func (g *Comm) Wait(ctx context.Context, stream *cuda.Stream) error {
	g.enter(ctx)
	defer g.leave()
	return g.wait(ctx, stream)
}

func (g *Comm) wait(ctx context.Context, stream *cuda.Stream) error {
	if err := stream.Sync(ctx); err != nil {
		return err
	}
	return g.team.check(g.Audit)
}

func (g *Comm) enter(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current = ctx
}

func (g *Comm) leave() {
	g.transfers = g.transfers[:0]
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current = nil
}

// watch aborts NCCL when the communicator breaks. Nothing else frees a call that is blocked
// within it, or a stream whose kernel waits for a dead peer.
func (g *Comm) watch() {
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-g.stop:
			return
		case <-g.Audit.Broken():
			g.team.abort(g.Audit.Err())
			return
		case <-ticker.C:
		}
		if err := g.trouble(); err != nil {
			if errors.Is(err, ErrNetwork) {
				g.Audit.AwaitReason()
			}
			_ = g.Audit.Fail(err)
		}
	}
}

func (g *Comm) trouble() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	link := g.team.link.Load()
	switch {
	case g.current == nil || link == nil:
		return nil
	case g.current.Err() != nil:
		return call.Explain(g.current, context.Cause(g.current))
	}
	if err := link.Err(); err != nil {
		return g.team.explain(err)
	}
	return g.Audit.Deserted()
}

// Drain waits for the calls that were put on streams, and breaks the communicator if they fail.
func (g *Comm) Drain() {
	if g.last == nil || g.Audit.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), drainTimeout,
		fmt.Errorf("work on its streams had not ended %v after Close", drainTimeout))
	defer cancel()
	g.enter(ctx)
	defer g.leave()
	if err := g.last.Sync(ctx); err != nil && !errors.Is(err, cuda.ErrClosed) {
		_ = g.Audit.Fail(err)
	}
}

// Close frees what the rank holds. The last of a team frees what they share.
func (g *Comm) Close() error {
	close(g.stop)
	if g.own != nil {
		g.own.Release()
	}
	if g.Audit.Err() != nil {
		g.team.abort(g.Audit.Err())
	}
	g.watching.Wait()
	return g.team.leave()
}
