package ipc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
)

// workTimeout bounds the wait for work on borrowed memory. The caller cannot cancel that wait, since the lenders count on it.
const workTimeout = time.Minute

var (
	errWorkStuck = fmt.Errorf("the GPU had not done its work after %v", workTimeout)
	errUnmapped  = errors.New("cannot map another rank's buffer through CUDA IPC")
)

// Task is work on peers' buffers.
type Task struct {
	Lenders []int // each gets one receipt
	Loans   []Loan
	Type    dtype.Type
	Own     []cuda.Use // the rank's own arrays that take part
	Stream  *cuda.Stream
	// Enqueue puts the work on Stream. It is given an array for each loan.
	Enqueue func(borrowed []cuda.Array) error
}

// Borrow carries out a task, and sends the receipts once the GPU has done it.
func (g *Group) Borrow(ctx context.Context, task *Task) error {
	// Earlier work may take long, and a lender that gives up should not have to wait for it.
	if err := settle(ctx, task.Stream, task.Own...); err != nil {
		return err
	}
	g.borrowing.Lock()
	defer g.borrowing.Unlock()
	if err := cmp.Or(g.Audit.Err(), g.checkLenders(task.Lenders)); err != nil {
		return err
	}
	err := g.perform(task)
	if errors.Is(err, errUnmapped) { // Its owner may have died.
		g.Audit.AwaitReason()
	}
	// A lender that has given up meanwhile may have put something else in its buffer.
	if err = cmp.Or(g.checkLenders(task.Lenders), err); err != nil {
		return err
	}
	return g.sendReceipts(task.Lenders)
}

func (g *Group) perform(task *Task) error {
	mapped.Lock()
	defer mapped.Unlock()
	defer mapped.trim(g.device)
	addresses, err := mapped.open(g.device, task.Loans)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnmapped, err)
	}
	arrays := make([]cuda.Array, len(addresses))
	defer func() {
		for _, array := range arrays {
			_ = array.Free() // It fails only for one that was not made, or whose device has let go of it.
		}
	}()
	for i, address := range addresses {
		if arrays[i], err = g.device.Wrap(address, cuda.Request{Type: task.Type, Len: int(task.Loans[i].size) / task.Type.Size()}); err != nil {
			return err
		}
	}
	// The lock and the driver may have waited for other work for longer than a lender that gives up waits for this rank.
	if err := g.checkLenders(task.Lenders); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), workTimeout, errWorkStuck)
	defer cancel()
	return cmp.Or(task.Enqueue(arrays), task.Stream.Sync(ctx)) // Some work may be on the stream even after an error.
}
