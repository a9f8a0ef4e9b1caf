// Package node is the daemon on each host. It offers the host's devices and runs what the
// coordinator orders. It never creates a CUDA context, so no GPU fault can take it down.
//
// An order becomes a running process like this:
//
//  1. The node joins the cluster (connect.go), and keeps reporting its offer (offer.go) and its
//     attempts. The coordinator answers with orders, which list all that it should run (control.go).
//  2. For an attempt that is new, accept checks the grant against the ledger and starts an attempt
//     (attempt.go). That prepares itself in steps (package step), and reports that it has reserved.
//  3. Once every node of the gang has, the orders say Start. For a command, the attempt starts a
//     supervisor (processes.go, package supervisor), which has the ranks forked (packages runner,
//     environment and reaper). A kernel job goes to the worker of each device instead (workers.go).
//  4. The ranks find each other through the node (rendezvous.go). Their output goes to the store
//     (package spool), and their pids and exits into the next report (recorder.go).
//
// suspend.go and room.go suspend an attempt, and resume it.
// owner.go settles as whom a job runs, and confine.go gives a command its cgroup.
//
// faults.go takes a GPU that fails out of service, and service.go brings it back (package health).
//
// Signals, input, `muster exec` and `muster doctor` come straight from clients (requests.go).
//
// When things go wrong: a restarted daemon finds its supervisors again (resume.go), one without orders looks for
// evidence that its jobs may run on (poll.go), and memory.go and stuck.go keep one job from harming its neighbours.
package node

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/lease"
	"github.com/muster-gpu/muster/cmd/internal/node/cgroup"
	"github.com/muster-gpu/muster/cmd/internal/node/environment"
	"github.com/muster-gpu/muster/cmd/internal/node/health"
	"github.com/muster-gpu/muster/cmd/internal/node/outbox"
	"github.com/muster-gpu/muster/cmd/internal/node/probe"
	"github.com/muster-gpu/muster/cmd/internal/node/runner"
	"github.com/muster-gpu/muster/cmd/internal/node/spool"
	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/internal/environ"
	"github.com/muster-gpu/muster/internal/ports"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const (
	dirFormat    = "node 1"
	leaveTimeout = 2 * time.Second
	// flushTimeout is how long a node that leaves has to store logs and outputs.
	flushTimeout = time.Minute
)

// Config describes a node. Join, Name, DataDir, Token and Log are required.
type Config struct {
	Join    []string
	Name    string
	DataDir string
	Token   cluster.Token
	Log     *slog.Logger

	Listen        string
	Advertise     netip.Addr
	DataInterface string
	Ports         ports.Range

	CPUs      int
	Memory    Amount
	GPUs      []inventory.GPU
	GPUMemory Amount
	Streams   int
	Labels    job.Labels
	// LeftOut says why each GPU that was asked for is not among GPUs. It is shown with the node for as long as it runs.
	LeftOut []error
	// SharedAccount has the node take everyone's jobs, and run them as its own account.
	SharedAccount bool
	// NoCUDA saves starting CUDA. The node then offers no SM partitions, and does not know its NCCL's version.
	NoCUDA bool
	// Ephemeral marks a node of a private cluster. Its jobs end with its process, and its memory is short only when the host's is.
	Ephemeral bool
	// SharedHost names a host whose nodes have no GPU in common, so that NCCL may use NVLink between them. It may be empty.
	SharedHost string
	// Restart, if it is set, is called when only a new daemon can reach the coordinator again.
	Restart func()
}

// Node is a running node.
type Node struct {
	config   Config
	id, boot string        // id lasts until the host reboots, and boot until then or until the node leaves with nothing to report
	born     time.Duration // the host's uptime when the boot began
	started  time.Duration // and when this daemon did
	dir      *datadir.Dir
	probeDir string   // has this build's probe for Python
	program  string   // the path of its executable
	offer    job.Node // with nothing reserved
	network  network
	cgroups  cgroup.Host

	gossip  *cluster.Membership
	control *nats.Conn
	store   *store.Store // on a connection of its own, so that a large transfer never delays a report
	blobs   *blob.Cache
	outbox  *outbox.Outbox
	logs    *spool.Manager
	monitor *inventory.Monitor // nil without GPUs
	workers runner.Workers

	ctx       context.Context // ends at Close
	stopTasks context.CancelFunc
	tasks     sync.WaitGroup
	cleanups  []func()

	changed   chan struct{} // the next report is due now
	connected chan struct{} // closed once control, store, logs and workers are there
	joined    chan struct{} // closed at the first orders
	dismissed chan error

	health        health.Board
	readingXids   sync.Mutex
	savingOutages sync.Mutex
	monitoring    atomic.Bool   // NVML is open
	released      atomic.Bool   // from when a drained node is idle until it has read its GPUs again; nothing may open one
	drainChanged  chan struct{} // wakes keepServicing

	diskFull atomic.Bool
	measured atomic.Pointer[measurement]

	numberingCalls singleflight.Group
	numberingBegan atomic.Pointer[time.Time] // of the call that is under way, if any
	lastNumbering  environment.Numbering     // only those calls use it
	lastUsable     []string                  // the GPUs that were in service then

	mu               sync.Mutex
	attempts         map[wire.AttemptID]*attempt
	term, seq        uint64        // of the latest orders
	lastOrders       time.Duration // the uptime at which they came, or 0
	coordinatorAddrs []string
	reportSeq        uint64
	leaving          bool
	drained          bool
	witness          *lease.Witness
}

// Start returns once the coordinator has accepted the node. It keeps trying until then,
// unless it is refused or ctx ends. The end of ctx also stops the jobs that an earlier daemon left. Any other failure leaves them to the next.
func Start(ctx context.Context, config Config) (*Node, error) {
	n := &Node{
		config: config, started: uptime.Now(), attempts: map[wire.AttemptID]*attempt{}, witness: lease.NewWitness(uptime.Now()),
		changed: make(chan struct{}, 1), connected: make(chan struct{}), joined: make(chan struct{}), dismissed: make(chan error, 1),
		drainChanged: make(chan struct{}, 1),
	}
	n.ctx, n.stopTasks = context.WithCancel(context.Background())
	if err := n.start(ctx); err != nil {
		if ctx.Err() != nil && n.boot != "" {
			n.stopRanks(context.Background())
		}
		n.release()
		return nil, err
	}
	return n, nil
}

func (n *Node) start(ctx context.Context) (err error) {
	if err := n.openMonitor(); err != nil {
		return err
	}
	if n.offer, err = n.config.offer(); err != nil {
		return err
	}
	if err := n.openDir(); err != nil {
		return err
	}
	n.findCgroups()
	n.loadOutages()
	resumed, err := n.findAttempts()
	if err != nil {
		return err
	}
	for _, a := range resumed {
		if err := n.resume(a); err != nil {
			return err
		}
	}
	n.tasks.Go(n.keepPolling)
	n.tasks.Go((&memoryGuard{node: n}).run)
	n.describeGPUs(ctx)
	if err := n.connect(ctx); err != nil {
		return err
	}
	if err := n.openOutbox(); err != nil {
		return err
	}
	if err := n.startWorkers(); err != nil {
		return err
	}
	if err := n.startLogs(); err != nil {
		return err
	}
	n.reclaimAttempts(resumed)
	if err := n.subscribe(); err != nil {
		return err
	}
	if len(n.config.GPUs) > 0 && !n.config.NoCUDA {
		n.tasks.Go(func() { n.numbering(context.Background()) }) // so that the first job need not wait for it
	}
	n.tasks.Go(n.keepReporting)
	n.goAskingNVML(n.watchOutsiders)
	n.goAskingNVML(n.keepMeasuring)
	if n.monitor != nil {
		n.watchGPUs()
		n.tasks.Go(n.keepServicing)
	}
	select {
	case <-n.joined:
		return nil
	case err := <-n.dismissed:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (n *Node) openDir() (err error) {
	if n.dir, err = datadir.Open(n.config.DataDir, dirFormat, attemptsDir, bootFile, outagesFile, outbox.Folder, linkDir, probeFolder, "scratch", "cache", "logs"); err != nil {
		return err
	}
	n.onClose(n.dir.Close)
	if n.id, err = n.dir.ID(); err != nil {
		return err
	}
	if n.probeDir, err = probe.Install(n.dir.Join(probeFolder)); err != nil {
		return err
	}
	return n.linkProgram()
}

func (n *Node) scratch() string { return n.dir.Join("scratch") }

func (n *Node) environment() environment.Node {
	return environment.Node{
		ID: n.id, Name: n.config.Name, SharedHost: n.config.SharedHost, Interface: n.network.iface, GPUs: n.config.GPUs, Environ: environ.UndoChosen(os.Environ()),
	}
}

// Offer returns what the node offers to jobs.
func (n *Node) Offer() job.Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.describe()
}

// Dismissed delivers the reason when the coordinator tells the node to exit.
func (n *Node) Dismissed() <-chan error { return n.dismissed }

// Close stops the node's attempts, each with its job's grace, and leaves the cluster.
// Once hurry ends, it kills them instead.
func (n *Node) Close(hurry context.Context) {
	attempts := n.stopRanks(hurry)
	timeout := leaveTimeout
	if n.control.IsConnected() {
		timeout = flushTimeout
	}
	flush, cancel := context.WithTimeout(hurry, timeout)
	defer cancel()
	for _, a := range attempts {
		select {
		case <-a.done.Done():
		case <-flush.Done():
		}
	}
	if n.control.IsConnected() {
		n.awaitAcknowledgement(flush)
	}
	n.leave()
	n.release()
}

// awaitAcknowledgement gives the coordinator a moment to see every attempt Done.
func (n *Node) awaitAcknowledgement(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	n.mu.Lock()
	attempts := n.unacknowledged()
	n.mu.Unlock()
	for _, a := range attempts {
		select {
		case <-a.wanted.Done():
		case <-ctx.Done():
		}
	}
}

// unacknowledged returns the attempts whose end the coordinator may not have stored. n.mu is held.
func (n *Node) unacknowledged() (attempts []*attempt) {
	for _, a := range n.attempts {
		if a.wanted.Err() == nil {
			attempts = append(attempts, a)
		}
	}
	return attempts
}

// stopRanks returns the attempts that were live, once their ranks have ended.
func (n *Node) stopRanks(hurry context.Context) []*attempt {
	n.mu.Lock()
	n.leaving = true
	attempts := n.liveAttempts()
	n.mu.Unlock()
	for _, a := range attempts {
		a.markShutDown()
	}
	n.reportSoon()

	for _, a := range attempts {
		if hurry.Err() == nil {
			a.advance(wire.Stop)
		}
		defer context.AfterFunc(hurry, func() { a.advance(wire.Kill) })()
	}
	for _, a := range attempts {
		<-a.ranksGone.Done()
	}
	return attempts
}

// leave ends the boot only if the coordinator has acknowledged every attempt. Otherwise the next daemon keeps the
// boot id and reports them. Gossip must then not hear that the boot has left, since that is taken to be final.
func (n *Node) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	n.mu.Lock()
	n.offer.State = job.NodeLeft
	bootEnds := len(n.unacknowledged()) == 0
	n.mu.Unlock()
	n.report()
	if n.control.IsConnected() {
		_ = n.control.FlushWithContext(ctx) // without it, the node's silence has the same effect
	}
	if !bootEnds {
		n.config.Log.Info("the coordinator has not acknowledged every job's end; the node reports them again at its next start")
		return
	}
	if err := os.Remove(n.dir.Join(bootFile)); err != nil {
		n.config.Log.Warn("cannot forget the node's boot id", "error", err)
		return
	}
	_ = n.gossip.Leave(ctx)
}

func (n *Node) onClose(cleanup func()) { n.cleanups = append(n.cleanups, cleanup) }

func (n *Node) release() {
	n.stopTasks()
	n.tasks.Wait()
	for _, cleanup := range slices.Backward(n.cleanups) {
		cleanup()
	}
}
