// Package node is the daemon on each host. It offers the host's devices, keeps their
// ledger, and runs what the coordinator orders through supervisors and device workers.
// It never creates a CUDA context, so no GPU fault can take it down.
package node

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/cmd/internal/worker"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/datadir"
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
	// NoProbe saves starting CUDA. The node then offers no SM partitions, and does not know its NCCL's version.
	NoProbe bool
}

// Node is a running node.
type Node struct {
	config   Config
	id, boot string
	born     time.Duration
	dir      *datadir.Dir
	offer    job.Node // with nothing reserved
	network  network

	gossip      *cluster.Membership
	control     *nats.Conn
	store       *store.Store // on a connection of its own, so that bulk never delays a report
	blobs       *blob.Cache
	supervisors supervise.Pool
	monitor     *inventory.Monitor        // nil without GPUs
	workers     map[string]*worker.Keeper // by rendezvous.Place.Device

	ctx      context.Context // ends at Close
	tasks    sync.WaitGroup
	cleanups []func()

	changed   wakeup        // the next report is due now
	joined    chan struct{} // closed at the first orders
	dismissed chan error

	diskFull atomic.Bool
	measured atomic.Pointer[measurement]

	mu        sync.Mutex
	attempts  map[wire.AttemptID]*attempt
	term, seq uint64 // of the latest orders
	reportSeq uint64
	leaving   bool
}

// Start returns once the coordinator has accepted the node. It keeps trying until then,
// unless it is refused or ctx ends.
func Start(ctx context.Context, config Config) (*Node, error) {
	n := &Node{
		config: config, boot: rand.Text(), attempts: map[wire.AttemptID]*attempt{},
		changed: newWakeup(), joined: make(chan struct{}), dismissed: make(chan error, 1),
	}
	if err := n.start(ctx); err != nil {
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
	n.describeGPUs(ctx)
	if err := n.connect(ctx); err != nil {
		return err
	}
	if err := n.startWorkers(); err != nil {
		return err
	}
	n.onClose(n.supervisors.Close)
	var cancel context.CancelFunc
	n.ctx, cancel = context.WithCancel(context.Background())
	n.onClose(func() {
		cancel()
		n.tasks.Wait()
	})
	if err := n.subscribe(); err != nil {
		return err
	}
	n.tasks.Go(n.keepReporting)
	n.tasks.Go(n.watchOutsiders)
	n.tasks.Go(n.keepMeasuring)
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
	if n.dir, err = datadir.Open(n.config.DataDir, dirFormat, "scratch", "cache"); err != nil {
		return err
	}
	n.onClose(n.dir.Close)
	if n.id, err = n.dir.ID(); err != nil {
		return err
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return err
	}
	n.born = time.Duration(uptime.Nano())
	// Nothing in it outlives a boot, but a node that was killed could not empty it.
	if err := removeAll(n.scratch()); err != nil {
		return err
	}
	return os.Mkdir(n.scratch(), 0o700)
}

func (n *Node) scratch() string { return n.dir.Join("scratch") }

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
	n.mu.Lock()
	n.leaving = true
	attempts := n.liveAttempts()
	n.mu.Unlock()
	n.changed.fire()

	for _, a := range attempts {
		a.aim(wire.Stop)
		defer context.AfterFunc(hurry, func() { a.aim(wire.Kill) })()
	}
	for _, a := range attempts {
		<-a.ranksGone.Done()
	}
	patience := leaveTimeout
	if n.control.IsConnected() {
		patience = flushTimeout
	}
	flush, cancel := context.WithTimeout(hurry, patience)
	defer cancel()
	for _, a := range attempts {
		select {
		case <-a.done:
		case <-flush.Done():
		}
	}
	n.sayGoodbye()
	n.release()
}

func (n *Node) sayGoodbye() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	n.mu.Lock()
	n.offer.State = job.NodeLeft
	n.mu.Unlock()
	n.report()
	if n.control.IsConnected() {
		_ = n.control.FlushWithContext(ctx) // gossip carries the same news
	}
	_ = n.gossip.Leave(ctx)
}

func (n *Node) onClose(cleanup func()) { n.cleanups = append(n.cleanups, cleanup) }

func (n *Node) release() {
	for _, cleanup := range slices.Backward(n.cleanups) {
		cleanup()
	}
}
