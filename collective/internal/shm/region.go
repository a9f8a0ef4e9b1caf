// Package shm connects the ranks of one node through shared memory. It offers byte
// pipes between pairs of ranks, and the collectives in which many ranks can read what
// one has written once. region.go lays out the memory, and step.go is the protocol on which the collectives are built.
//
// Those stage their data in that memory (collectives.go). Reductions of buffers that peers can reach (heap.go) skip the staging (offer.go, direct.go).
package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/idle"
)

const (
	// lineBytes is two cache lines, since processors prefetch them in pairs.
	lineBytes = 128
	pageBytes = 4096

	noteCount   = 32
	noteBytes   = 1024
	inlineBytes = noteBytes - 8 - call.Size
	// So much of a note's data is in the cache line of its state.
	firstLineBytes = lineBytes/2 - 8 - call.Size

	bufferCount = 4
	bufferBytes = 512 << 10
)

// counter only grows, and only one rank writes it.
type counter struct {
	atomic.Uint64
	_ [lineBytes - 8]byte
}

// note announces that a rank has done its part of a step. A few bytes of data
// arrive in the same cache line as the announcement.
type note struct {
	state atomic.Uint64 // offered or posted, of the last step that used the note
	call  call.Call
	data  [inlineBytes]byte
}

// A step has two states, so that a rank can wait on one word for either a peer's offer or its note.
func offered(step uint64) uint64 { return 2 * step }
func posted(step uint64) uint64  { return 2*step + 1 }

// outbox is where one rank writes for the others.
type outbox struct {
	finished counter // the last step for which the rank needs nothing more
	offer    offer
	_        [pageBytes - lineBytes - unsafe.Sizeof(offer{})]byte
	notes    [noteCount]note
	buffers  [bufferCount][bufferBytes]byte
	result   [directPieceBytes]byte // which only its own rank uses
}

// Group is one rank's view of the memory that its node's ranks share.
// Its ranks are numbered from 0, in the order of their numbers in the communicator.
type Group struct {
	// OffHeap says that the buffers of the call under way lie outside Go's heap. Ranks of one process can then reach them.
	OffHeap bool

	me      int
	members []int // the communicator's number for each rank
	policy  *idle.Policy

	waiters  []waiter
	outboxes []outbox
	pipes    []byte

	step        uint64              // the last step begun
	allFinished uint64              // every rank has finished this step
	turn        int                 // counts the steps that took a buffer
	lastUsed    [bufferCount]uint64 // the last step that read each of this rank's buffers
	sources     [][]byte

	sharing Sharing
	windows []window  // by rank
	offered []buffers // by rank, during a direct reduction
	targets [][]byte  // the destinations among those
}

func waiterBytes(ranks int) int {
	return (int(unsafe.Sizeof(waiter{}))*ranks + pageBytes - 1) / pageBytes * pageBytes
}

// Size returns the bytes of memory that a Group needs. Only those that it uses become resident.
func Size(ranks int) int {
	return waiterBytes(ranks) + ranks*int(unsafe.Sizeof(outbox{})) + ranks*ranks*pipeBytes(ranks)
}

// New joins the Group in memory, which is zero before the first rank does so.
func New(memory []byte, me int, members []int, policy *idle.Policy, sharing Sharing) *Group {
	ranks := len(members)
	outboxes := memory[waiterBytes(ranks):]
	return &Group{
		me:       me,
		members:  members,
		policy:   policy,
		waiters:  unsafe.Slice((*waiter)(unsafe.Pointer(&memory[0])), ranks),
		outboxes: unsafe.Slice((*outbox)(unsafe.Pointer(&outboxes[0])), ranks),
		pipes:    outboxes[ranks*int(unsafe.Sizeof(outbox{})):],
		sources:  make([][]byte, ranks),
		sharing:  sharing,
		windows:  make([]window, ranks),
		offered:  make([]buffers, ranks),
	}
}
