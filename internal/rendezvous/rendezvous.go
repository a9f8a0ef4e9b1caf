// Package rendezvous is what a rank and its node say to each other over a Unix
// socket. A rank learns who is in its job, trades small values with other ranks,
// gets memory to share with those of its node, and hears at once when one ends.
// The rank's side is a Session, and the node's a Server, which keeps the values on a board. message.go is a released format.
// With a key-value store (store.go) a Session serves any set of ranks, and can do without a node.
package rendezvous

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/ports"
)

// EnvAddress is the variable that tells a rank where its node listens.
const EnvAddress = "MUSTER_RENDEZVOUS"

// IPCMarker names an anonymous file that a rank maps before it shares GPU memory through CUDA IPC.
// Its node looks for that mapping, since the driver cannot suspend such a process.
const IPCMarker = "muster-cuda-ipc"

// CPU is the Device of a rank that has no GPU.
const CPU = "cpu"

// Place says where a rank runs.
type Place struct {
	Node   string // the node's id
	Device string // CPU, or a GPU's UUID
}

// Share is what each rank of a node may use of its device. Zero means no limit.
type Share struct {
	Memory             int64
	Streams, SMs, CPUs int
}

// Gang describes one attempt of a job, as one node sees it.
type Gang struct {
	JobID   string
	Attempt int
	Secret  []byte  // a rank must prove that it knows this to connect to another
	Ranks   []Place // the whole job, by rank

	Node  string // this node's id
	IP    string // where its ranks listen
	Ports ports.Range
	Share Share

	// ProcessPerDevice says that the ranks of one device are goroutines of one process, as in a device worker.
	// Otherwise each rank is a process. The tag keeps the key that released programs read.
	ProcessPerDevice bool `json:"InWorker"`
	// Recover says that the job goes on when a rank fails.
	Recover bool
	// StallTimeout is how long ranks may wait for another, or 0 for ever.
	StallTimeout time.Duration
}

// Process returns the first rank of the process in which the given rank runs.
func (g *Gang) Process(rank int) int {
	if !g.ProcessPerDevice {
		return rank
	}
	return slices.Index(g.Ranks, g.Ranks[rank])
}

// Hooks connect a Server to the rest of the cluster. Any of them may be nil.
type Hooks struct {
	// Remote waits for a value that a rank of another node put: it calls Lookup there.
	Remote func(ctx context.Context, rank int, key string) ([]byte, error)
	// Fault says that a rank found that its job must fail, whatever the rank's exit code.
	// It is given the rank to blame, which may be another node's. The finder waits for it to return.
	Fault func(rank int, message string)
	// Stall says what a rank knows of a hang.
	Stall func(rank int, stall Stall)
}

// Stall is a call that waits. An empty Text says that the wait is over. Released programs give only the Text.
type Stall struct {
	Text, Call string
	Ranks      []int // that it waits for
}

type addressKey struct{}

// WithAddress gives a rank that is a goroutine what EnvAddress gives one that is a process.
func WithAddress(ctx context.Context, address string) context.Context {
	return context.WithValue(ctx, addressKey{}, address)
}

func addressOf(ctx context.Context) string {
	if address, ok := ctx.Value(addressKey{}).(string); ok {
		return address
	}
	return os.Getenv(EnvAddress)
}
