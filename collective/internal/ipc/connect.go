package ipc

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/tcp"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// envSwitch keeps a communicator from using CUDA IPC if it is 0 in any of its ranks.
const envSwitch = "MUSTER_CUDA_IPC"

// maxRefusal is the most bytes of a rank's reason that the others hear.
const maxRefusal = 400

// Connect is called by every rank, and gives either all of them a Group or none.
//
// Whether CUDA IPC works between two processes depends on their users, their namespaces and the driver. So the ranks
// try it: each lends a sample to all the others, which must find in it what they expect.
func Connect(ctx context.Context, config Config) (*Group, error) {
	g := &Group{Config: config, links: make([]link, config.Audit.Size), stop: make(chan struct{})}
	works, err := g.try(ctx)
	if works {
		err = g.dial(ctx)
	}
	if !works || err != nil {
		return nil, errors.Join(err, g.Close())
	}
	g.watching.Go(g.watch)
	return g, nil
}

func (g *Group) try(ctx context.Context) (works bool, err error) {
	// Neither of these needs a notice: the user has asked for NCCL, or a call on the GPU will say why that cannot be opened.
	unwilling := errors.New(envSwitch + " is 0")
	if os.Getenv(envSwitch) != "0" {
		g.device, _, unwilling = g.Device()
	}
	if refusal, err := g.agree(ctx, unwilling); refusal != "" || err != nil {
		return false, err
	}
	stream, err := g.device.Stream(ctx)
	if err != nil {
		return false, err
	}
	defer stream.Release()

	mine, failure := g.lendSample(ctx, stream)
	samples, err := g.allGather(ctx, mine.Bytes())
	if err != nil {
		return false, err
	}
	for peer, sample := range samples {
		var loan Loan
		if copy(loan.Bytes(), sample); peer != g.Audit.Rank && loan.size > 0 && failure == nil {
			failure = g.checkSample(ctx, stream, loan)
		}
	}
	refusal, err := g.agree(ctx, failure)
	if refusal != "" && g.Audit.Rank == 0 {
		fmt.Fprintf(os.Stderr, "muster: ranks share a GPU but cannot use CUDA IPC, so they will use NCCL's sockets, which is slow: %s\n", refusal)
	}
	return refusal == "" && err == nil, err
}

// sampleOf returns what the sample of a process holds.
func sampleOf(lender uint64) []byte { return binary.LittleEndian.AppendUint64(nil, lender) }

// lendSample returns a zero Loan if it fails.
func (g *Group) lendSample(ctx context.Context, stream *cuda.Stream) (Loan, error) {
	content := sampleOf(exported.lender)
	if err := markProcess(); err != nil {
		return Loan{}, err
	}
	if err := g.reserve(ctx, len(content)); err != nil {
		return Loan{}, err
	}
	sample := &Buffer{Read: true}
	sample.lent, _ = g.staging.array.Slice(0, len(content)) // There is room.
	if err := errors.Join(sample.lent.Upload(ctx, stream, content), stream.Sync(ctx)); err != nil {
		return Loan{}, err
	}
	err := exported.describe(g.device, []*Buffer{sample})
	return sample.Loan, err
}

func (g *Group) checkSample(ctx context.Context, stream *cuda.Stream, loan Loan) error {
	found := make([]byte, loan.size)
	err := g.perform(&Task{Loans: []Loan{loan}, Type: dtype.Uint8, Stream: stream, Enqueue: func(sample []cuda.Array) error {
		return sample[0].Download(ctx, stream, found)
	}})
	if err == nil && !bytes.Equal(found, sampleOf(loan.lender)) {
		return errors.New("the driver mapped other memory than a rank had exported")
	}
	return err
}

// markProcess lets the node see that the process cannot be suspended. The mark stays, since no call takes back an export.
var markProcess = sync.OnceValue(func() error {
	file, err := unix.MemfdCreate(rendezvous.IPCMarker, unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	defer unix.Close(file)
	_, err = unix.Mmap(file, 0, os.Getpagesize(), unix.PROT_NONE, unix.MAP_SHARED)
	return os.NewSyscallError("mmap", err)
})

// agree gives every rank the failure of the first that has one, or an empty text.
func (g *Group) agree(ctx context.Context, failure error) (refusal string, _ error) {
	mine := make([]byte, maxRefusal)
	if failure != nil {
		copy(mine, fmt.Sprintf("rank %d: %v", g.Audit.Rank, failure))
	}
	all, err := g.allGather(ctx, mine)
	if first := slices.IndexFunc(all, func(text []byte) bool { return text[0] != 0 }); err == nil && first >= 0 {
		refusal = string(bytes.TrimRight(all[first], "\x00"))
	}
	return refusal, err
}

func (g *Group) allGather(ctx context.Context, mine []byte) ([][]byte, error) {
	all := make([]byte, len(mine)*g.Audit.Size)
	err := g.Host.Run(ctx, &call.Call{Kind: call.AllGather, Type: dtype.Uint8, Count: int64(len(mine))}, all, mine)
	return slices.Collect(slices.Chunk(all, len(mine))), err
}

func (g *Group) dial(ctx context.Context) error {
	ctx, stop := g.Audit.Bind(ctx)
	defer stop()
	for peer := range g.links {
		if peer == g.Audit.Rank {
			continue
		}
		conn, err := g.Dial(ctx, peer)
		if err != nil {
			return err
		}
		if g.links[peer].socket, err = tcp.Detach(conn); err != nil {
			return err
		}
	}
	return nil
}
