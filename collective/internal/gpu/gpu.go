// Package gpu runs collectives on the buffers of GPUs.
//
// The usual rank is a process with a GPU of its own. Its Comm (gpu.go) hands each call to a launcher (launch.go), which puts it
// on a stream through an NCCL communicator (connect.go). Calls that NCCL lacks are in compose.go, and Send and Recv in transfer.go.
// The rank pays for NCCL's memory (charge.go), and ends the communicator (end.go) together with the host's other ranks (neighbours.go).
//
// Processes that are all on one GPU need no NCCL. They lend each other their buffers through CUDA IPC (shared.go).
//
// A device worker instead runs ranks as goroutines, job after job. That is a layer on top: a Process (process.go) keeps
// the NCCL communicator between jobs, and the ranks that share its GPU form a team (team.go) with one launcher between them.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/collective/internal/ipc"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

const (
	watchPeriod  = 50 * time.Millisecond // how late a blocked call may notice a failure; each check calls into NCCL
	drainTimeout = time.Minute           // how long Close waits for queued work, which a stuck kernel would never finish
)

// ErrNetwork marks an error of NCCL's, which a peer's death may have caused.
var ErrNetwork = errors.New("between GPUs")

// Config places one rank among those of its communicator.
type Config struct {
	Name    string // of the communicator, the same on all its ranks
	First   bool   // it is the job's first communicator, whose NCCL communicator a Process keeps
	Rank    int
	Member  *Member
	Session *rendezvous.Session
	Policy  *idle.Policy
	Audit   *audit.Auditor
	Host    *host.Comm
	Device  func() (whole, share *cuda.Device, err error) // opens the rank's GPU on first use
	OnHost  func(peer int) bool
	Dial    func(ctx context.Context, peer int) (*net.TCPConn, error) // once for each peer
}

// Request is one rank's side of a collective.
type Request struct {
	Call     call.Call
	Dst, Src cuda.Array
	Stream   *cuda.Stream // nil for a call that waits for its result
	Grouped  bool         // the launch may be put off until the next Exchange, to go in one NCCL group with others
}

// Comm is one rank's side of the collectives on GPUs. It takes one call at a time.
type Comm struct {
	Config
	launcher *launcher
	part     *part      // this rank's, among the launcher's
	team     *team      // nil unless other ranks of this process share the GPU
	ipc      *ipc.Group // nil unless all ranks are processes that share the GPU

	hasTurn   bool         // see takeTurn
	own       *cuda.Stream // for calls that bring none
	ownBusy   bool         // own has work that its call has yet to wait for
	queuedOn  *cuda.Device // of the last stream that a caller brought, which Drain waits for
	transfers []Transfer
	toSelf    []cuda.Array // what the rank has sent to itself and not yet received

	stop     chan struct{}
	watching sync.WaitGroup
	mu       sync.Mutex
	current  context.Context // of the call under way, for watch
}

// New readies a rank that is a process. It connects CUDA IPC or NCCL at once, because that takes every rank, and a later
// Send involves only two. The caller closes the Comm even after an error.
func New(ctx context.Context, config Config) (*Comm, error) {
	if group, err := connectIPC(ctx, &config); group != nil || err != nil {
		g := newComm(config, newLauncher(&config, func(int) int { return 0 }))
		g.ipc = group
		return g, err
	}
	g := newComm(config, newLauncher(&config, func(rank int) int { return rank }))
	g.launcher.optional = true // A program that only uses host buffers must run without NCCL.
	if err := g.launcher.connect(ctx); err != nil && g.launcher.unavailable == nil {
		return g, err
	}
	return g, nil
}

func newComm(config Config, l *launcher) *Comm {
	g := &Comm{Config: config, launcher: l, part: l.partOf(config.Rank), stop: make(chan struct{})}
	g.part.device = config.Device
	if g.part.index == 0 {
		l.leader = &g.Config
	}
	if len(l.leaders) > 1 {
		g.watching.Go(g.watch)
	}
	return g
}

// Path names what carries the calls, and NCCL's transports.
func (g *Comm) Path() (backend, detail string) {
	l := g.launcher
	if comm := l.nccl.Load(); comm != nil {
		detail = strings.Join(comm.Transports(), ", ")
	}
	switch {
	case len(l.gpuOf) == 1:
		return "local", ""
	case g.ipc != nil:
		return "fused", "CUDA IPC"
	case !l.anyShared():
		return "nccl", detail
	case len(l.leaders) == 1:
		return "fused", ""
	}
	return "fused+nccl", detail
}

// Run makes a collective call. One with uneven blocks has first given them to Add.
func (g *Comm) Run(ctx context.Context, r *Request) (err error) {
	g.enter(ctx)
	defer g.leave()
	if g.ipc != nil {
		return g.runShared(ctx, r)
	}
	if err := g.takeTurn(); err != nil {
		return err
	}
	p := g.part
	p.Request, p.waits = *r, r.Stream == nil
	p.Grouped = r.Grouped && !g.launcher.anyShared()
	if p.index == 0 || r.Stream != nil {
		if p.Stream, err = g.streamFor(ctx, r.Stream); err != nil {
			return err
		}
	}
	p.transfers = append(p.transfers[:0], g.transfers...)
	if len(p.transfers) > 0 { // The two ends of each block compare its size.
		if err := g.Host.Exchange(ctx); err != nil {
			return err
		}
	}
	g.ownBusy = g.ownBusy && p.Grouped
	if g.team != nil {
		return g.meet(ctx)
	}
	return g.launcher.launch(ctx, p.waits)
}

// streamFor returns the stream that a call asked for, or the rank's own if it asked for none.
func (g *Comm) streamFor(ctx context.Context, asked *cuda.Stream) (*cuda.Stream, error) {
	if asked != nil {
		g.queuedOn = asked.Device()
		return asked, nil
	}
	if g.own == nil {
		device, _, err := g.Device()
		if err != nil {
			return nil, err
		}
		if g.own, err = device.Stream(ctx); err != nil {
			return nil, err
		}
	}
	g.ownBusy = true
	return g.own, nil
}

// Wait waits for a stream that has been given calls.
func (g *Comm) Wait(ctx context.Context, stream *cuda.Stream) error {
	g.enter(ctx)
	defer g.leave()
	return g.launcher.wait(ctx, stream, g.Audit)
}

func (g *Comm) enter(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current = ctx
}

func (g *Comm) leave() {
	g.transfers = g.transfers[:0]
	if g.hasTurn {
		g.hasTurn = false
		g.Member.launching.Store(false)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current = nil
}

// watch aborts NCCL when the communicator breaks. Nothing else frees a call that is blocked
// within it, or a stream whose kernel waits for a dead peer.
func (g *Comm) watch() {
	ticks := time.Tick(watchPeriod)
	for {
		select {
		case <-g.stop:
			return
		case <-g.Audit.Broken():
			g.launcher.abort(g.Audit.Err())
			return
		case <-ticks:
		}
		if err := g.checkCall(); err != nil {
			if errors.Is(err, ErrNetwork) {
				g.Audit.AwaitReason()
			}
			_ = g.Audit.Fail(err)
		}
	}
}

// checkCall returns why the call under way, if there is one, will never end by itself.
func (g *Comm) checkCall() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	comm := g.launcher.nccl.Load()
	switch {
	case g.current == nil || comm == nil:
		return nil
	case g.current.Err() != nil:
		return call.Explain(g.current, context.Cause(g.current))
	}
	return cmp.Or(g.launcher.explain(comm.Err()), g.Audit.ExitedWithoutClose())
}

// Drain waits for the calls that were put on streams, and breaks the communicator if they fail.
func (g *Comm) Drain() {
	if g.queuedOn == nil || g.Audit.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), drainTimeout,
		fmt.Errorf("work on its streams had not ended %v after Close", drainTimeout))
	defer cancel()
	g.enter(ctx)
	defer g.leave()
	if err := g.queuedOn.Sync(ctx); err != nil && !errors.Is(err, cuda.ErrClosed) {
		_ = g.Audit.Fail(err)
	}
}

// Close frees the rank's stream and its launcher. In a team, the last rank to close frees the launcher.
func (g *Comm) Close() error {
	close(g.stop)
	if g.own != nil {
		g.own.Release()
	}
	if g.Audit.Err() != nil {
		g.launcher.abort(g.Audit.Err())
	}
	g.watching.Wait()
	if g.team != nil && !g.team.leave() {
		return nil
	}
	g.launcher.freeScratch()
	if g.ipc != nil {
		return g.ipc.Close()
	}
	return g.launcher.disconnect(g.Member)
}
