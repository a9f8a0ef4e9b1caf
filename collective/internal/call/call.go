// Package call describes a collective call in 16 bytes, which ranks compare to
// find out that they disagree, and holds the errors that end a call.
package call

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/muster-gpu/muster/collective/internal/reduce"
	"github.com/muster-gpu/muster/dtype"
)

// Kind names an operation.
type Kind uint8

// The operations.
const (
	Barrier Kind = iota + 1
	AllReduce
	Broadcast
	Reduce
	AllGather
	ReduceScatter
	AllToAll
	Gather
	Scatter
	AllGatherV // from here to Transfer, each message has a count of its own
	AllToAllV
	GatherV
	ScatterV
	Transfer // a send, or its receive
	Split
	Shrink // a barrier, which errors call by this name
)

var kindNames = [...]string{
	Barrier: "barrier", AllReduce: "allreduce", Broadcast: "broadcast", Reduce: "reduce", AllGather: "allgather",
	ReduceScatter: "reducescatter", AllToAll: "alltoall", Gather: "gather", Scatter: "scatter",
	AllGatherV: "allgatherv", AllToAllV: "alltoallv", GatherV: "gatherv", ScatterV: "scatterv",
	Transfer: "send/receive", Split: "split", Shrink: "shrink",
}

func (k Kind) String() string {
	if k == 0 || int(k) >= len(kindNames) {
		return fmt.Sprintf("operation(%d)", uint8(k))
	}
	return kindNames[k]
}

// Flags qualify a Call.
type Flags uint8

// The flags.
const (
	OnDevice    Flags = 1 << iota // its buffers are a device's
	InRankOrder                   // it reduces from rank 0 upward, whatever that costs
)

// Uneven is the Count of a call whose blocks differ in size. Each block travels with its own.
const Uneven = -1

// Call is what every rank must agree on.
type Call struct {
	Count int64 // elements: of one block, where a buffer has one for each rank
	Root  int32
	Kind  Kind
	Type  dtype.Type
	Op    reduce.Op
	Flags Flags
}

// Size is the length of Bytes.
const Size = int(unsafe.Sizeof(Call{}))

// Bytes returns the call's own memory. Every supported processor lays it out alike.
func (c *Call) Bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(c)), Size) }

// Hash mixes the call with a salt.
func (c *Call) Hash(salt uint64) uint64 {
	rest := uint64(uint32(c.Root))<<32 | uint64(c.Kind)<<24 | uint64(c.Type)<<16 | uint64(c.Op)<<8 | uint64(c.Flags)
	// The last steps are the finalizer of SplitMix64.
	x := salt*0x9e3779b97f4a7c15 + uint64(c.Count)*0xd6e8feb86659fd93 + rest*0xc2b2ae3d27d4eb4f
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Reads reports whether the call needs what a buffer of the given rank holds.
func (c *Call) Reads(rank int) bool {
	switch c.Kind {
	case Broadcast, Scatter, ScatterV:
		return rank == int(c.Root)
	}
	return true
}

// Writes reports whether the call changes a buffer of the given rank.
func (c *Call) Writes(rank int) bool {
	switch c.Kind {
	case Broadcast:
		return rank != int(c.Root)
	case Reduce, Gather, GatherV:
		return rank == int(c.Root)
	}
	return true
}

// Stageable reports whether the reduction may go through partial results.
func (c *Call) Stageable() bool { return c.Flags&InRankOrder == 0 && reduce.Partial(c.Type, c.Op) }

func (c Call) String() string {
	text := c.Kind.String()
	if c.Kind == Split { // Its caller knows nothing of the elements that it gathers.
		return text
	}
	if c.Count == Uneven {
		text += fmt.Sprintf(" of %v", c.Type)
	} else if c.Type.Valid() {
		text += fmt.Sprintf(" of %d %v", c.Count, c.Type)
	}
	if c.Op != 0 {
		text += fmt.Sprintf(" by %v", c.Op)
	}
	if c.Flags&InRankOrder != 0 {
		text += " in rank order"
	}
	if slices.Contains([]Kind{Broadcast, Reduce, Gather, Scatter, GatherV, ScatterV}, c.Kind) {
		text += fmt.Sprintf(" with root %d", c.Root)
	}
	if c.Flags&OnDevice != 0 {
		text += " on its device"
	}
	return text
}
