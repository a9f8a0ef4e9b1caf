package ipc

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"unsafe"

	"github.com/muster-gpu/muster/cuda"
)

// maxExports bounds the allocations that a process keeps track of, since each call asks the driver about all of them.
const maxExports = 128

// Loan tells a peer where a buffer is. That of an empty buffer is zero.
type Loan struct {
	lender       uint64 // the process
	generation   uint64 // of its exports
	allocation   cuda.Export
	offset, size int64 // in bytes
}

// Bytes returns the loan's own memory, in which it travels.
func (l *Loan) Bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(l)), unsafe.Sizeof(*l)) }

// Buffer is an array that a rank lends, and what the peer will do with it.
type Buffer struct {
	Array       cuda.Array
	Read, Write bool
	Loan        Loan // set by Lend

	staged bool
	lent   cuda.Array // Array, or its place in the staging buffer
}

// Lend readies buffers for peers, and fills in their loans. The caller then sends those, calls Expect for each message, and AwaitReceipts.
func (g *Group) Lend(ctx context.Context, stream *cuda.Stream, buffers ...*Buffer) error {
	for _, b := range buffers {
		b.lent = b.Array
	}
	if exported.describe(g.device, buffers) != nil {
		if err := g.stage(ctx, stream, buffers); err != nil {
			return err
		}
		if err := exported.describe(g.device, buffers); err != nil {
			return err
		}
	}
	uses := make([]cuda.Use, len(buffers))
	for i, b := range buffers {
		uses[i] = cuda.Use{Array: b.lent, Write: b.Write}
	}
	return settle(ctx, stream, uses...)
}

// exports are the allocations that this process has lent, and that peers may therefore have mapped.
//
// A library may free one at any time, and a peer's mapping would then keep the memory from the GPU. So before each loan the process
// looks for any that have gone. If it finds one it starts a new generation, which makes the borrower unmap all that it has of this process.
type exports struct {
	sync.Mutex
	lender, generation uint64
	live               []cuda.Export
}

var exported = exports{lender: rand.Uint64()}

// describe fills in the loans, all of one generation. It marks the buffers that cannot be exported as staged, and returns why one cannot.
func (e *exports) describe(device *cuda.Device, buffers []*Buffer) (refusal error) {
	e.Lock()
	defer e.Unlock()
	if len(e.live) >= maxExports || slices.ContainsFunc(e.live, func(export cuda.Export) bool { return !device.IsLive(export) }) {
		e.forget()
	}
	for _, b := range buffers {
		if b.lent.Len() == 0 {
			continue
		}
		export, err := e.find(device, b.lent)
		if err != nil {
			b.staged, refusal = true, err
			continue
		}
		b.Loan = Loan{e.lender, e.generation, export, int64(b.lent.Address() - export.Base), b.lent.Size()}
	}
	return refusal
}

// forget starts a new generation.
func (e *exports) forget() {
	e.live = e.live[:0]
	e.generation++
}

func (e *exports) find(device *cuda.Device, array cuda.Array) (export cuda.Export, err error) {
	address := array.Address()
	at := slices.IndexFunc(e.live, func(export cuda.Export) bool { return address-export.Base < uintptr(export.Size) })
	if at < 0 {
		if export, err = device.Export(address); err != nil {
			return export, err
		}
		at, e.live = len(e.live), append(e.live, export)
	}
	if export = e.live[at]; int64(address-export.Base)+array.Size() > export.Size {
		return export, cuda.ErrRange // It goes on in another allocation.
	}
	return export, nil
}
